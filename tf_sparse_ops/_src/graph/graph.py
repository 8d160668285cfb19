"""Edges that are grouped once, for every layer and step that uses them."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat import is_about_to_cut_into_batches
from tf_sparse_ops._src.graph.edge_softmax import softmax_along
from tf_sparse_ops._src.graph.edges import grouped, listed_edges
from tf_sparse_ops._src.graph.send_recv import send_along
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.send_uv import send_uv_along
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.types import TensorLike


# A NamedTuple is what Keras, `tf.function` and `tf.data` all look inside. The arrays are uint32,
# since TensorFlow would keep int32 in host memory on a GPU.
class _Arrays(NamedTuple):
    src: tf.Tensor
    src_starts: tf.Tensor
    src_edges: tf.Tensor
    src_neighbours: tf.Tensor
    dst: tf.Tensor
    dst_starts: tf.Tensor
    dst_edges: tf.Tensor
    dst_neighbours: tf.Tensor


class Graph(_Arrays):
    """Edges, grouped once by both ends.

    Its methods are the functions of the same names, without their sort. Edge data stays in the
    order of the two lists. It can be built in, and passed to, `tf.function` and `tf.data`, and the
    graph layers take it in place of the lists. Its fields are not public.

    >>> graph = tso.Graph(src_index=[0, 2, 1], dst_index=[1, 1, 0], num_src=3)
    >>> graph.send_u_recv([1.0, 2.0, 4.0], "max").numpy()
    array([2., 4., 0.], dtype=float32)

    Args:
        src_index: `[E]`: where each edge starts.
        dst_index: `[E]`: where each edge ends.
        num_src: The number of sending nodes.
        num_dst: The number of receiving nodes, by default `num_src`.
    """

    __slots__ = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # This is how TensorFlow, Keras and pickle put a NamedTuple back together.
        if len(args) + len(kwargs) == len(cls._fields):
            if args and isinstance(args[0], bool) and is_about_to_cut_into_batches():
                raise ValueError(
                    "Given tensors, Keras's `fit`, `evaluate` and `predict` cut each into batches, "
                    "which would tear a `Graph` apart. Call `predict_on_batch`, `test_on_batch` or "
                    "`train_on_batch`, or pass `tf.data.Dataset.from_tensors(...)` of the same."
                )
            return super().__new__(cls, *args, **kwargs)
        try:
            inspect.signature(_group).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(
                f"`Graph` takes `src_index`, `dst_index` and `num_src`: {error}. For PyG's `[2, "
                "E]` array, write `Graph(edge_index[0], edge_index[1], num_nodes)`."
            ) from None
        return super().__new__(cls, *_group(*args, **kwargs))

    @classmethod
    def keras_input(cls, name: str = "graph") -> Self:
        """What `keras.Input` is to a tensor: a graph as an input of a functional model.

        >>> x, graph = keras.Input([5]), tso.Graph.keras_input()
        >>> keras.Model((x, graph), tso.layers.GCNConv(8)(x, graph)).output.shape
        (None, 8)

        Args:
            name: What the names of its inputs start with.

        Returns:
            A `Graph` of symbolic tensors, for the graph layers and `keras.Model`.
        """
        return cls(*(keras.Input([], dtype="uint32", name=f"{name}_{i}") for i in cls._fields))

    def send_u_recv(self, x: TensorLike, reduce_op: str = "sum", *, ties: str = "all") -> tf.Tensor:
        """`tso.send_u_recv` along these edges.

        >>> tso.Graph([0, 1], [0, 0], 2, 1).send_u_recv([1.0, 3.0], "mean").numpy().tolist()
        [2.0]

        Args:
            x: `[num_src, ...]`.
            reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
            ties: In max and min, `"all"` or `"split"`.

        Returns:
            `[num_dst, ...]`.
        """
        return send_along(as_edges(self), x, reduce_op, ties=ties)[0]

    def send_ue_recv(
        self,
        x: TensorLike,
        y: TensorLike,
        message_op: str = "add",
        reduce_op: str = "sum",
        *,
        ties: str = "all",
    ) -> tf.Tensor:
        """`tso.send_ue_recv` along these edges.

        >>> tso.Graph([0, 0], [0, 0], 1).send_ue_recv([2.0], [1.0, 10.0], "mul").numpy().tolist()
        [22.0]

        Args:
            x: `[num_src, ...]` floats.
            y: `[E]`, or `[E, ...]` with the rank of `x`.
            message_op: `"add"`, `"sub"`, `"mul"` or `"div"`.
            reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
            ties: In max and min, `"all"` or `"split"`.

        Returns:
            `[num_dst, ...]`.
        """
        return send_ue_along(as_edges(self), x, y, message_op, reduce_op, ties=ties)

    def send_uv(self, x: TensorLike, y: TensorLike, message_op: str = "add") -> tf.Tensor:
        """`tso.send_uv` along these edges.

        >>> tso.Graph([0, 1], [0, 0], 2, 1).send_uv([1.0, 3.0], [10.0]).numpy().tolist()
        [11.0, 13.0]

        Args:
            x: `[num_src, ...]` floats.
            y: `[num_dst]`, or `[num_dst, ...]` with the rank of `x`.
            message_op: `"add"`, `"sub"`, `"mul"`, `"div"` or `"dot"`.

        Returns:
            `[E, ...]`.
        """
        return send_uv_along(as_edges(self), x, y, message_op)

    def edge_softmax(self, scores: TensorLike) -> tf.Tensor:
        """`tso.edge_softmax` over each node's incoming edges.

        >>> tso.Graph([0, 1], [0, 0], 2).edge_softmax([7.0, 7.0]).numpy().tolist()
        [0.5, 0.5]

        Args:
            scores: `[E, ...]` floats.

        Returns:
            Shares with the shape and type of `scores`.
        """
        return softmax_along(as_edges(self), scores)[0]


def _group(
    src_index: TensorLike,
    dst_index: TensorLike,
    num_src: TensorLike,
    num_dst: TensorLike | None = None,
) -> list[tf.Tensor]:
    if keras.backend.is_keras_tensor(src_index):
        raise TypeError("A functional model takes a Graph as an input: `tso.Graph.keras_input()`")
    sources = arguments.as_size("num_src", num_src)
    targets = sources if num_dst is None else arguments.as_size("num_dst", num_dst)
    arrays: list[tf.Tensor] = tf.nest.flatten(
        grouped(listed_edges(src_index, dst_index), sources, targets)
    )
    return arrays


Graph.__signature__ = inspect.signature(_group).replace(return_annotation=Graph)  # type: ignore[attr-defined]


def is_graph(value: Any) -> bool:
    """A model that was loaded from a file hands a Graph on as a plain sequence."""
    return (
        isinstance(value, tuple | list)
        and len(value) == len(Graph._fields)
        and all(len(getattr(array, "shape", ())) == 1 for array in value)
    )


def as_edges(src_index: Any, dst_index: TensorLike | None = None) -> Edges:
    """From two index lists, or from a Graph in place of both."""
    if dst_index is not None and not isinstance(src_index, Graph):
        return listed_edges(src_index, dst_index)
    if dst_index is not None or not (isinstance(src_index, Graph) or is_graph(src_index)):
        raise TypeError("Give either `src_index` and `dst_index`, or a `tso.Graph` in their place")
    return Edges.of_graph([tf.cast(array, tf.uint32) for array in src_index])
