"""Message passing as a layer."""

from typing import Any

import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._keras import KernelLayer, Shape, serializable
from tf_sparse_ops.ops.send_recv import REDUCE_OPS, send_u_recv


@serializable
class SendRecv(KernelLayer):
    """`send_u_recv`, called as `layer(x, src_index, dst_index, *, out_size=None)`.

    >>> x, edges = tf.constant([[1.0], [3.0]]), tf.constant([[0, 1], [0, 0]])
    >>> tso.layers.SendRecv("mean")(x, edges[0], edges[1]).numpy().tolist()
    [[2.0], [0.0]]

    Args:
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
    """

    index_arguments = ("src_index", "dst_index", "out_size")

    def __init__(self, reduce_op: str = "sum", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)

    def call(
        self,
        x: TensorLike,
        src_index: TensorLike,
        dst_index: TensorLike,
        *,
        out_size: TensorLike | None = None,
    ) -> tf.Tensor:
        return send_u_recv(x, src_index, dst_index, self.reduce_op, out_size)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (None, *x_shape[1:])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "reduce_op": self.reduce_op}
