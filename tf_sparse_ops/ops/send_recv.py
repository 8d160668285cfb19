"""Message passing along the edges of a graph."""

from typing import Literal, NamedTuple, overload

import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._forms import is_portable
from tf_sparse_ops._gradients import Gradients, gradient_of, text_attr
from tf_sparse_ops._library import raw_ops
from tf_sparse_ops._tensors import num_rows, widen
from tf_sparse_ops.ops.edges import Edges
from tf_sparse_ops.portable_ops import messages as portable

REDUCE_OPS = ("sum", "mean", "max", "min")
TIES = ("all", "split")


class SendRecvDetails(NamedTuple):
    """`dst_count` is int32 `[out_size]`: how many edges end at each node."""

    dst_count: tf.Tensor


@overload
def send_u_recv(
    x: TensorLike,
    src_index: TensorLike,
    dst_index: TensorLike,
    reduce_op: str = ...,
    out_size: TensorLike | None = ...,
    *,
    ties: str = ...,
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
    ties: str = ...,
    return_details: Literal[True],
) -> tuple[tf.Tensor, SendRecvDetails]: ...
def send_u_recv(
    x: TensorLike,
    src_index: TensorLike,
    dst_index: TensorLike,
    reduce_op: str = "sum",
    out_size: TensorLike | None = None,
    *,
    ties: str = "all",
    return_details: bool = False,
) -> tf.Tensor | tuple[tf.Tensor, SendRecvDetails]:
    """Sends `x[src_index[e]]` along each edge `e`, and reduces what arrives at `dst_index[e]`.

    A node that receives nothing gets 0.

    >>> tso.send_u_recv([1.0, 2.0, 4.0], src_index=[0, 2, 1], dst_index=[1, 1, 0]).numpy()
    array([2., 5., 0.], dtype=float32)

    Args:
        x: One row for each sending node: floats, int32 or int64, of rank 1 or more.
        src_index: Each edge's row of `x`. Edges come in any order and may repeat.
        dst_index: Each edge's row of the result.
        reduce_op: `"sum"`, `"mean"`, `"max"` or `"min"`.
        out_size: The number of rows in the result, by default `len(x)`.
        ties: In max and min, whether `"all"` edges that equal the result take the full gradient,
            or `"split"` it equally.
        return_details: Whether to return a `SendRecvDetails` too.
    """
    edges = Edges.of_lists(src_index, dst_index)
    output, dst_count = send_along(edges, x, reduce_op, out_size, ties, bool(return_details))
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


def send_along(
    edges: Edges,
    x: TensorLike,
    reduce_op: str = "sum",
    out_size: TensorLike | None = None,
    ties: str = "all",
    with_counts: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and, if asked for, `dst_count`."""
    reduce_op, split_ties = checked_reduction(reduce_op, ties)
    x = arguments.as_tensor("x", x)
    arguments.check_dtype("x", x.dtype, arguments.FLOAT_TYPES + arguments.INDEX_TYPES)
    arguments.check_has_rows("x", x)
    size = edges.out_size(out_size, lambda: num_rows(x))
    if is_portable():
        return portable.send_recv(edges, x, size, reduce_op, split_ties)
    output, dst_count = raw_ops.tso_send_recv(
        widen(x) if split_ties else x,  # Half types can neither count nor share exactly.
        size,
        *edges,
        reduce_op=reduce_op,
        with_counts=with_counts,
        split_ties=split_ties,
    )
    return tf.cast(output, x.dtype) if split_ties else output, dst_count


def checked_reduction(reduce_op: str, ties: str) -> tuple[str, bool]:
    """`reduce_op`, and whether it has ties to split."""
    reduce_op = arguments.choice("reduce_op", reduce_op, REDUCE_OPS)
    split = arguments.choice("ties", ties, TIES) == "split"
    return reduce_op, split and reduce_op in ("max", "min")


@gradient_of("Tso>SendRecv")
def _send_recv_gradient(op: tf.Operation, grad: tf.Tensor, _: None) -> Gradients:
    x, result, edges = op.inputs[0], op.outputs[0], Edges.of(op, 2)
    reduce_op = text_attr(op, "reduce_op")
    if not x.dtype.is_floating:
        return []
    if reduce_op == "sum":
        return [raw_ops.tso_send_recv(grad, num_rows(x), *edges.reversed())[0]]
    if reduce_op == "mean":
        return [raw_ops.tso_send_recv_mean_grad(grad, num_rows(x), *edges)]
    if op.get_attr("split_ties"):
        ties = raw_ops.tso_send_recv_extreme_grad(tf.ones_like(x), result, x, *edges.reversed())
        grad /= tf.maximum(tf.stop_gradient(ties), 1)
    return [raw_ops.tso_send_recv_extreme_grad(grad, x, result, *edges)]


@gradient_of("Tso>SendRecvMeanGrad")
def _mean_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> Gradients:
    size = num_rows(op.inputs[0])
    return [raw_ops.tso_send_recv(upstream, size, *Edges.of(op, 2), reduce_op="mean")[0]]


@gradient_of("Tso>SendRecvExtremeGrad")
def _extreme_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> Gradients:
    _grad, x, result = op.inputs[:3]
    # The op is its own transpose, with the two ends of the edges swapped.
    return [raw_ops.tso_send_recv_extreme_grad(upstream, result, x, *Edges.of(op, 3).reversed())]
