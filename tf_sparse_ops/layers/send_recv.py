"""The graph ops as layers. Each takes a `Graph` in place of its index lists."""

from typing import Any

import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._keras import KernelLayer, Shape, serializable
from tf_sparse_ops.ops.edge_softmax import edge_softmax, softmax_along
from tf_sparse_ops.ops.graph import as_edges, is_graph
from tf_sparse_ops.ops.messages import MESSAGE_OPS
from tf_sparse_ops.ops.send_recv import REDUCE_OPS, TIES, send_along
from tf_sparse_ops.ops.send_ue_recv import send_ue_along
from tf_sparse_ops.ops.send_uv import UV_OPS, send_uv_along


class GraphLayer(KernelLayer):
    index_arguments = ("src_index", "dst_index", "out_size")


def _message_shape(x_shape: Shape, y_shape: Shape) -> Shape:
    return (None, *tf.broadcast_static_shape(*map(tf.TensorShape, (x_shape[1:], y_shape[1:]))))


@serializable
class SendRecv(GraphLayer):
    """`send_u_recv`, called as `layer(x, src_index, dst_index, *, out_size=None)`.

    >>> x, edges = tf.constant([[1.0], [3.0]]), tf.constant([[0, 1], [0, 0]])
    >>> tso.layers.SendRecv("mean")(x, edges[0], edges[1]).numpy().tolist()
    [[2.0], [0.0]]

    Args:
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
        ties: `"all"` or `"split"`.
    """

    config_names = ("reduce_op", "ties")

    def __init__(self, reduce_op: str = "sum", *, ties: str = "all", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)
        self.ties = arguments.choice("ties", ties, TIES)

    def call(
        self,
        x: TensorLike,
        src_index: TensorLike,
        dst_index: TensorLike | None = None,
        *,
        out_size: TensorLike | None = None,
    ) -> tf.Tensor:
        return send_along(as_edges(src_index, dst_index), x, self.reduce_op, out_size, self.ties)[0]

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (None, *x_shape[1:])


@serializable
class SendUERecv(GraphLayer):
    """`send_ue_recv`, called as `layer(x, y, src_index, dst_index, *, out_size=None)`.

    >>> x, graph = tf.constant([[1.0], [3.0]]), tso.Graph([0, 1], [0, 0], 2)
    >>> tso.layers.SendUERecv("mul", "sum")(x, tf.constant([2.0, 1.0]), graph).numpy().tolist()
    [[5.0], [0.0]]

    Args:
        message_op: `"add"`, `"sub"`, `"mul"` or `"div"`.
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
        ties: `"all"` or `"split"`.
    """

    config_names = ("message_op", "reduce_op", "ties")

    def __init__(
        self, message_op: str = "add", reduce_op: str = "sum", *, ties: str = "all", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.message_op = arguments.choice("message_op", message_op, MESSAGE_OPS)
        self.reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)
        self.ties = arguments.choice("ties", ties, TIES)

    def call(
        self,
        x: TensorLike,
        y: TensorLike,
        src_index: TensorLike,
        dst_index: TensorLike | None = None,
        *,
        out_size: TensorLike | None = None,
    ) -> tf.Tensor:
        edges = as_edges(src_index, dst_index)
        return send_ue_along(edges, x, y, self.message_op, self.reduce_op, out_size, self.ties)

    def compute_output_shape(self, x_shape: Shape, y_shape: Shape) -> Shape:
        return _message_shape(x_shape, y_shape)


@serializable
class SendUV(GraphLayer):
    """`send_uv`, called as `layer(x, y, src_index, dst_index)`.

    >>> x = tf.constant([[1.0], [3.0]])
    >>> tso.layers.SendUV("sub")(x, x, tso.Graph([0, 1], [1, 1], 2)).numpy().tolist()
    [[-2.0], [0.0]]

    Args:
        message_op: `"add"`, `"sub"`, `"mul"`, `"div"` or `"dot"`.
    """

    config_names = ("message_op",)

    def __init__(self, message_op: str = "add", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.message_op = arguments.choice("message_op", message_op, UV_OPS)

    def call(
        self,
        x: TensorLike,
        y: TensorLike,
        src_index: TensorLike,
        dst_index: TensorLike | None = None,
    ) -> tf.Tensor:
        return send_uv_along(as_edges(src_index, dst_index), x, y, self.message_op)

    def compute_output_shape(self, x_shape: Shape, y_shape: Shape) -> Shape:
        shape = _message_shape(x_shape, y_shape)
        return (*shape[:-1], 1) if self.message_op == "dot" else shape


@serializable
class EdgeSoftmax(GraphLayer):
    """`edge_softmax`, called as `layer(scores, dst_index, *, out_size=None)`.

    >>> tso.layers.EdgeSoftmax()(tf.ones([3]), tf.constant([0, 1, 1])).numpy().tolist()
    [1.0, 0.5, 0.5]
    """

    def call(
        self, scores: TensorLike, dst_index: TensorLike, *, out_size: TensorLike | None = None
    ) -> tf.Tensor:
        if is_graph(dst_index):
            return softmax_along(as_edges(dst_index), scores, out_size)[0]
        return edge_softmax(scores, dst_index, out_size)

    def compute_output_shape(self, scores_shape: Shape) -> Shape:
        return scores_shape
