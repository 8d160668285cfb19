"""Message passing: gather a message for each edge, then reduce those at the nodes."""

import operator
from collections.abc import Callable, Sequence

import tensorflow as tf

from tf_sparse_ops._src.graph.portable.edges import checked_ends
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.stock.checks import checked_size, with_shape
from tf_sparse_ops._src.stock.segments import (
    as_matrix,
    counts,
    divide,
    extremes,
    replace,
    sums,
    take,
    with_rows_like,
)
from tf_sparse_ops._src.stock.surrogates import differentiated_as
from tf_sparse_ops._src.tensors import Size, num_rows, widen

_OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": tf.divide}


def send_recv(
    edges: Edges, x: tf.Tensor, size: Size, reduce_op: str, split_ties: bool, with_counts: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and, if asked for, `dst_count`."""
    size = checked_size("out_size", size)
    src, dst = checked_ends(edges, num_rows(x), size)
    wide = as_matrix(tf.cast(x, tf.int64) if x.dtype.is_integer else widen(x))
    output = _reduce(tf.identity, [take(wide, src)], dst, size, reduce_op, split_ties)
    dst_count = counts(dst, size) if with_counts else []
    return with_rows_like(tf.cast(output, x.dtype), x), tf.cast(dst_count, tf.int32)


def send_ue_recv(
    edges: Edges,
    x: tf.Tensor,
    message_op: str,
    y: tf.Tensor,
    size: Size,
    reduce_op: str,
    split_ties: bool,
) -> tf.Tensor:
    """`x` is `[nodes, columns, span]` and `y` is `[edges, columns]`."""
    size = checked_size("out_size", size)
    src, dst = checked_ends(edges, num_rows(x), size)
    y = with_shape("y", y, [num_rows(src), tf.shape(x, tf.int64)[1]])
    y = replace(widen(y), dst[:, None] < 0, 1)
    at_src = take(x, src)
    operands = [as_matrix(at_src), as_matrix(tf.broadcast_to(y[:, :, None], tf.shape(at_src)))]
    output = _reduce(_OPERATORS[message_op], operands, dst, size, reduce_op, split_ties)
    return with_rows_like(output, x)


def send_uv(
    edges: Edges, x: tf.Tensor, message_op: str, y: tf.Tensor, dtype: tf.DType
) -> tf.Tensor:
    """Both are `[nodes, columns, span]`, and each span is summed."""
    src, dst = checked_ends(edges, num_rows(x), num_rows(y))
    messages = tf.reduce_sum(_OPERATORS[message_op](take(x, src), take(y, dst)), axis=2)
    return tf.cast(replace(messages, dst[:, None] < 0, 0), dtype)


def _reduce(
    combine: Callable[..., tf.Tensor],
    operands: Sequence[tf.Tensor],
    dst: tf.Tensor,
    size: Size,
    reduce_op: str,
    split_ties: bool,
) -> tf.Tensor:
    messages = combine(*operands)
    if reduce_op == "sum":
        return sums(messages, dst, size)
    if reduce_op == "mean":
        degrees = tf.cast(tf.maximum(counts(dst, size), 1), messages.dtype)
        return divide(sums(messages, dst, size), degrees[:, None])

    best = extremes(messages, dst, size, reduce_op)
    if messages.dtype.is_integer:
        return best
    wins = messages == take(best, dst)
    # The losers' operands are replaced too: an infinity times their zero gradient would be NaN.
    winners = tf.where(wins, combine(*(tf.where(wins, operand, 1) for operand in operands)), 0)
    total = sums(winners, dst, size)
    if split_ties:
        total /= tf.cast(tf.maximum(sums(tf.cast(wins, tf.int32), dst, size), 1), total.dtype)
    return differentiated_as(best, total)
