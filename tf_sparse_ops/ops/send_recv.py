"""Message passing along the edges of a graph."""

from typing import Literal, NamedTuple, overload

import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._library import raw_ops

REDUCE_OPS = ("sum", "mean", "max", "min")


class SendRecvDetails(NamedTuple):
    dst_count: tf.Tensor
    """int32 `[out_size]`: how many edges end at each node."""


@overload
def send_u_recv(
    x: TensorLike,
    src_index: TensorLike,
    dst_index: TensorLike,
    reduce_op: str = ...,
    out_size: TensorLike | None = ...,
    *,
    return_details: Literal[False] = ...,
) -> tf.Tensor: ...
@overload
def send_u_recv(
    x: TensorLike,
    src_index: TensorLike,
    dst_index: TensorLike,
    reduce_op: str = ...,
    out_size: TensorLike | None = ...,
    *,
    return_details: Literal[True],
) -> tuple[tf.Tensor, SendRecvDetails]: ...
def send_u_recv(
    x: TensorLike,
    src_index: TensorLike,
    dst_index: TensorLike,
    reduce_op: str = "sum",
    out_size: TensorLike | None = None,
    *,
    return_details: bool = False,
) -> tf.Tensor | tuple[tf.Tensor, SendRecvDetails]:
    """Sends `x[src_index[e]]` along each edge `e`, and reduces what arrives at `dst_index[e]`.

    A node that receives nothing gets 0. In max and min, every edge that equals the result takes
    the full gradient.

    >>> tso.send_u_recv([1.0, 2.0, 4.0], src_index=[0, 2, 1], dst_index=[1, 1, 0]).numpy()
    array([2., 5., 0.], dtype=float32)

    Args:
        x: One row for each sending node: floats, int32 or int64, of rank 1 or more.
        src_index: Each edge's row of `x`. Edges come in any order and may repeat.
        dst_index: Each edge's row of the result.
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
        out_size: The number of rows in the result, by default `len(x)`.
        return_details: Whether to return a `SendRecvDetails` too.
    """
    reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)
    x = arguments.as_tensor("x", x)
    arguments.check_dtype("x", x.dtype, arguments.FLOAT_TYPES + arguments.INDEX_TYPES)
    arguments.check_has_rows("x", x)
    src, dst = arguments.as_index_pair(("src_index", "dst_index"), src_index, dst_index)
    size = num_rows(x) if out_size is None else _as_size(out_size)
    output, dst_count = raw_ops.tso_send_recv(
        x, src, dst, size, reduce_op=reduce_op, with_counts=bool(return_details)
    )
    return (output, SendRecvDetails(dst_count)) if return_details else output


def graph_send_recv(
    x: TensorLike,
    src_index: TensorLike,
    dst_index: TensorLike,
    pool_type: str = "sum",
    out_size: TensorLike | None = None,
) -> tf.Tensor:
    """`send_u_recv`, under the name that it had in earlier versions of Paddle."""
    reduce_op = arguments.choice("pool_type", pool_type, REDUCE_OPS)
    return send_u_recv(x, src_index, dst_index, reduce_op, out_size)


def num_rows(x: tf.Tensor) -> int | tf.Tensor:
    known = tf.compat.dimension_value(x.shape[0])
    return tf.shape(x, tf.int64)[0] if known is None else known


def _as_size(out_size: TensorLike) -> int | tf.Tensor:
    size = out_size if isinstance(out_size, int) else arguments.as_indices("out_size", out_size)
    if isinstance(size, int):
        return arguments.integer("out_size", size)
    if not any(size.shape.is_compatible_with(shape) for shape in ([], [1])):
        raise ValueError(f"`out_size` must have shape [] or [1], but has shape {size.shape}")
    known = tf.get_static_value(size)
    return tf.cast(size, tf.int64) if known is None else arguments.integer("out_size", known.item())


@tf.RegisterGradient("Tso>SendRecv")
def _send_recv_gradient(op: tf.Operation, grad: tf.Tensor, _: None) -> list[tf.Tensor | None]:
    x, src, dst, _out_size = op.inputs
    reduce_op = tf.compat.as_str(op.get_attr("reduce_op"))
    if not x.dtype.is_floating:
        x_grad = None
    elif reduce_op == "sum":
        x_grad = send_u_recv(grad, dst, src, "sum", num_rows(x))
    elif reduce_op == "mean":
        x_grad = raw_ops.tso_send_recv_mean_grad(grad, src, dst, num_rows(x))
    else:
        x_grad = raw_ops.tso_send_recv_extreme_grad(grad, src, dst, x, op.outputs[0])
    return [x_grad, None, None, None]


@tf.RegisterGradient("Tso>SendRecvMeanGrad")
def _mean_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    grad, src, dst, _num_src = op.inputs
    return [send_u_recv(upstream, src, dst, "mean", num_rows(grad)), None, None, None]


@tf.RegisterGradient("Tso>SendRecvExtremeGrad")
def _extreme_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    _grad, src, dst, x, result = op.inputs
    # The op is its own transpose, with the two ends of the edges swapped.
    return [raw_ops.tso_send_recv_extreme_grad(upstream, dst, src, result, x)] + [None] * 4
