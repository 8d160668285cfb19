"""Edges that are grouped once, for every layer and step that uses them."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat.call_stack import is_about_to_cut_into_batches
from tf_sparse_ops._src.graph.edge_softmax import softmax_along
from tf_sparse_ops._src.graph.edges import as_edges, grouped, is_graph, listed_edges
from tf_sparse_ops._src.graph.send_recv import send_along
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.send_uv import send_uv_along
from tf_sparse_ops._src.graph.specs import GraphArrays
from tf_sparse_ops._src.stock.checks import checked_index, require, require_each
from tf_sparse_ops._src.stock.segments import first_equal, numbers
from tf_sparse_ops._src.target import current
from tf_sparse_ops._src.tensors import as_shape, num_rows, num_runs
from tf_sparse_ops._src.types import SciPyMatrix, TensorLike


class Graph(GraphArrays):
    """Edges, grouped once by both ends.

    The graph functions and layers take it in place of two index lists, which spares them a sort.
    Edge data stays in the order of those lists. It can be built in, and passed to, `tf.function`
    and `tf.data`. `num_src`, `num_dst` and `num_edges` are int64 scalars, and its other fields are
    not public.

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

    @classmethod
    def from_scipy(cls, matrix: SciPyMatrix) -> tuple[Self, tf.Tensor]:
        """Reads entry `(i, j)` of a SciPy sparse matrix as an edge from `i` to `j`.

        >>> import scipy.sparse
        >>> graph, weights = tso.Graph.from_scipy(scipy.sparse.csr_array([[0, 7], [0, 0]]))
        >>> [each.numpy().tolist() for each in (*graph.edges(), weights)]
        [[0], [1], [7.0]]

        Args:
            matrix: `[num_src, num_dst]`. Repeated entries are summed, and a stored 0 is an edge.

        Returns:
            A `Graph` with its edges in the order of the rows, and their weights as float32.
        """
        if not hasattr(matrix, "tocsr") or len(matrix.shape) != 2:
            raise TypeError(f"`matrix` must be a SciPy sparse matrix, but is {type(matrix)}")
        rows = matrix.tocsr(copy=True)
        rows.sum_duplicates()
        entries = rows.tocoo()
        return cls(entries.row, entries.col, *rows.shape), tf.cast(entries.data, tf.float32)

    @property
    def num_src(self) -> tf.Tensor:
        return tf.convert_to_tensor(num_runs(self.src_starts), tf.int64)

    @property
    def num_dst(self) -> tf.Tensor:
        return tf.convert_to_tensor(num_runs(self.dst_starts), tf.int64)

    @property
    def num_edges(self) -> tf.Tensor:
        return tf.convert_to_tensor(num_rows(self.src), tf.int64)

    def edges(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The two index lists, in the order in which they were given.

        >>> [each.numpy().tolist() for each in tso.Graph([2, 0], [1, 1], 3).edges()]
        [[2, 0], [1, 1]]

        Returns:
            `src_index` and `dst_index`, as int64.
        """
        return tf.cast(self.src, tf.int64), tf.cast(self.dst, tf.int64)

    def in_degrees(self) -> tf.Tensor:
        """How many edges end at each node.

        >>> tso.Graph([2, 0], [1, 1], 3).in_degrees().numpy().tolist()
        [0, 2, 0]

        Returns:
            int64 `[num_dst]`.
        """
        starts = tf.cast(self.dst_starts, tf.int64)
        return starts[1:] - starts[:-1]

    def out_degrees(self) -> tf.Tensor:
        """How many edges start at each node.

        >>> tso.Graph([2, 0], [1, 1], 3).out_degrees().numpy().tolist()
        [1, 0, 1]

        Returns:
            int64 `[num_src]`.
        """
        return self.reversed().in_degrees()

    def reversed(self) -> Graph:
        """Turns every edge round, and keeps their order. It copies nothing.

        >>> tso.Graph([2, 0], [1, 1], 3).reversed().edges()[0].numpy().tolist()
        [1, 1]

        Returns:
            A `Graph`.
        """
        return Graph(*self[4:], *self[:4])

    def undirected(self) -> Graph:
        """Holds each pair of joined nodes once in each direction, and each loop once.

        >>> int(tso.Graph([0, 0, 1, 2], [1, 1, 0, 2], 3).undirected().num_edges)
        3

        Returns:
            A `Graph` whose edges are the distinct ones of this, and then those that were added.
        """
        (src, dst), nodes = self.edges(), self.num_src
        with square(self, "`undirected`"):
            pairs, _ = tf.unique(tf.concat([src * nodes + dst, dst * nodes + src], axis=0))
        return Graph(pairs // nodes, pairs % nodes, nodes)

    def with_self_loops(self) -> Graph:
        """Drops any loops, and appends one for each node, or for each destination of a block.

        >>> tso.Graph([1, 0], [1, 1], 2).with_self_loops().edges()[0].numpy().tolist()
        [0, 0, 1]

        Returns:
            A `Graph`.
        """
        (src, dst), loops = self.edges(), numbers(tf.minimum(self.num_src, self.num_dst))
        src, dst = (tf.concat([index[src != dst], loops], axis=0) for index in (src, dst))
        looped = Graph(src, dst, self.num_src, self.num_dst)
        return marked_as_block(looped, where=tf.logical_not(as_edges(self).is_unmarked()))

    def subgraph(self, nodes: TensorLike) -> tuple[Graph, tf.Tensor]:
        """Keeps the edges among some nodes. The cost follows the edges into those.

        >>> part, edges = tso.Graph([0, 2, 1], [1, 1, 2], 3).subgraph([2, 1])
        >>> [each.numpy().tolist() for each in (*part.edges(), edges)]
        [[0, 1], [1, 0], [1, 2]]

        Args:
            nodes: `[n]` distinct nodes, which the result numbers by their places here.

        Returns:
            A `Graph`, and the original numbers of its edges, which keep their order.
        """
        nodes = arguments.as_indices("nodes", nodes)
        arguments.check_rank("nodes", nodes, 1)
        with square(self, "`subgraph`"):
            nodes = checked_index("nodes", nodes, self.num_dst)
        size = num_rows(nodes)
        with require_each(first_equal(nodes) == numbers(size), "nodes", nodes, "is a repeat"):
            bounds = (tf.cast(tf.gather(self.dst_starts, nodes + i), tf.int64) for i in (0, 1))
            places = tf.ragged.range(*bounds)
        senders, edges = (
            tf.cast(tf.gather(each, places.values), tf.int64)
            for each in (self.dst_neighbours, self.dst_edges)
        )
        src = tf.unique(tf.concat([nodes, senders], axis=0), tf.int64).idx[size:]
        inside = tf.where(src < size)[:, 0]
        kept = tf.gather(inside, tf.argsort(tf.gather(edges, inside)))
        ends = (tf.gather(each, kept) for each in (src, places.value_rowids()))
        return Graph(*ends, size), tf.gather(edges, kept)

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


def as_graph(value: Graph | Sequence[tf.Tensor]) -> Graph:
    """Restores the methods of a `Graph` that Keras or `tf.data` has handed on as a plain sequence.

    >>> int(tso.as_graph(list(tso.Graph([0, 1], [1, 2], 3))).num_edges)
    2

    Args:
        value: A `Graph`, or the sequence of its tensors.

    Returns:
        The `Graph`.
    """
    if not (isinstance(value, Graph) or is_graph(value)):
        raise TypeError(f"`graph` must be a `tso.Graph`, but is {type(value).__name__}")
    return Graph(
        *(each if each.dtype == "uint32" else keras.ops.cast(each, "uint32") for each in value)
    )


def marked_as_block(graph: Graph, *, where: tf.Tensor) -> Graph:
    """Adds the mark that `Edges.is_unmarked` looks for."""
    if (known := tf.get_static_value(where)) is not None and not known:
        return graph
    spare = as_shape(where)[0]
    if current().stays_on_cpus:
        marked = tf.pad(graph.src_edges, [[0, spare]])  # Padding by nothing copies nothing.
    else:
        marked = tf.concat([graph.src_edges, graph.src_starts[:spare]], 0)  # A GPU pads no uint32.
    return Graph(*graph._replace(src_edges=marked))


def square(graph: Graph, needed_by: str) -> AbstractContextManager[None]:
    """What is computed inside this context waits for the check."""
    sources, targets = num_runs(graph.src_starts), num_runs(graph.dst_starts)
    message = (
        f"{needed_by} needs one set of nodes, but the graph has {{sources}} sources "
        "and {targets} destinations"
    )
    if isinstance(sources, int) and isinstance(targets, int) and sources != targets:
        raise ValueError(message.format(sources=sources, targets=targets))
    return require(sources == targets, message, sources=sources, targets=targets)
