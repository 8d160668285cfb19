"""The graph ops as layers. Each takes a `Graph` in place of its index lists."""

from __future__ import annotations

from typing import Unpack

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edge_softmax import edge_softmax
from tf_sparse_ops._src.graph.edges import as_edges
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.send_recv import send_along
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.send_uv import UV_OPS, send_uv_along
from tf_sparse_ops._src.graph.specs import MESSAGE_OPS, REDUCE_OPS, TIES
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable
from tf_sparse_ops._src.types import LayerOptions, Shape, TensorLike


def _message_shape(x_shape: Shape, y_shape: Shape) -> Shape:
    return (None, *tf.broadcast_static_shape(*map(tf.TensorShape, (x_shape[1:], y_shape[1:]))))


@serializable
class SendRecv(KernelLayer):
    """`send_u_recv` as a layer.

    >>> x, edges = tf.constant([[1.0], [3.0]]), tf.constant([[0, 1], [0, 0]])
    >>> tso.layers.SendRecv("mean")(x, edges[0], edges[1]).numpy().tolist()
    [[2.0], [0.0]]

    Args:
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
        ties: `"all"` or `"split"`.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[num_src, ...]`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        out_size: The number of receiving nodes, by default that of the `Graph` or of `x`.

    Returns:
        `[out_size, ...]`.
    """

    config_names = ("reduce_op", "ties")

    def __init__(
        self, reduce_op: str = "sum", *, ties: str = "all", **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)
        self.ties = arguments.choice("ties", ties, TIES)

    def call(
        self,
        x: TensorLike,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
        *,
        out_size: TensorLike | None = None,
    ) -> tf.Tensor:
        return send_along(as_edges(src_index, dst_index), x, self.reduce_op, out_size, self.ties)[0]

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (None, *x_shape[1:])


@serializable
class SendUERecv(KernelLayer):
    """`send_ue_recv` as a layer.

    >>> x, graph = tf.constant([[1.0], [3.0]]), tso.Graph([0, 1], [0, 0], 2)
    >>> tso.layers.SendUERecv("mul", "sum")(x, tf.constant([2.0, 1.0]), graph).numpy().tolist()
    [[5.0], [0.0]]

    Args:
        message_op: `"add"`, `"sub"`, `"mul"` or `"div"`.
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
        ties: `"all"` or `"split"`.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[num_src, ...]` floats.
        y: `[E]`, or `[E, ...]` with the rank of `x`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.
        out_size: The number of receiving nodes, by default that of the `Graph` or of `x`.

    Returns:
        `[out_size, ...]`.
    """

    config_names = ("message_op", "reduce_op", "ties")

    def __init__(
        self,
        message_op: str = "add",
        reduce_op: str = "sum",
        *,
        ties: str = "all",
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.message_op = arguments.choice("message_op", message_op, MESSAGE_OPS)
        self.reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)
        self.ties = arguments.choice("ties", ties, TIES)

    def call(
        self,
        x: TensorLike,
        y: TensorLike,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
        *,
        out_size: TensorLike | None = None,
    ) -> tf.Tensor:
        edges = as_edges(src_index, dst_index)
        return send_ue_along(edges, x, y, self.message_op, self.reduce_op, out_size, self.ties)

    def compute_output_shape(self, x_shape: Shape, y_shape: Shape) -> Shape:
        return _message_shape(x_shape, y_shape)


@serializable
class SendUV(KernelLayer):
    """`send_uv` as a layer.

    >>> x = tf.constant([[1.0], [3.0]])
    >>> tso.layers.SendUV("sub")(x, x, tso.Graph([0, 1], [1, 1], 2)).numpy().tolist()
    [[-2.0], [0.0]]

    Args:
        message_op: `"add"`, `"sub"`, `"mul"`, `"div"` or `"dot"`.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[num_src, ...]` floats.
        y: `[num_dst]`, or `[num_dst, ...]` with the rank of `x`.
        src_index: `[E]`: where each edge starts. Or a `Graph`, in place of both lists.
        dst_index: `[E]`: where each edge ends.

    Returns:
        `[E, ...]`.
    """

    config_names = ("message_op",)

    def __init__(self, message_op: str = "add", **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.message_op = arguments.choice("message_op", message_op, UV_OPS)

    def call(
        self,
        x: TensorLike,
        y: TensorLike,
        src_index: TensorLike | Graph,
        dst_index: TensorLike | None = None,
    ) -> tf.Tensor:
        return send_uv_along(as_edges(src_index, dst_index), x, y, self.message_op)

    def compute_output_shape(self, x_shape: Shape, y_shape: Shape) -> Shape:
        shape = _message_shape(x_shape, y_shape)
        return (*shape[:-1], 1) if self.message_op == "dot" else shape


@serializable
class EdgeSoftmax(KernelLayer):
    """`edge_softmax` as a layer.

    >>> tso.layers.EdgeSoftmax()(tf.ones([3]), tf.constant([0, 1, 1])).numpy().tolist()
    [1.0, 0.5, 0.5]

    Args:
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        scores: `[E, ...]` floats.
        dst_index: `[E]`: where each edge ends. Or a `Graph`.
        out_size: The number of nodes, by default the `Graph`'s, or the largest index plus one.

    Returns:
        Shares with the shape of `scores`.
    """

    def call(
        self,
        scores: TensorLike,
        dst_index: TensorLike | Graph,
        *,
        out_size: TensorLike | None = None,
    ) -> tf.Tensor:
        return edge_softmax(scores, dst_index, out_size)

    def compute_output_shape(self, scores_shape: Shape) -> Shape:
        return scores_shape
