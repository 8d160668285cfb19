"""Gathers rows and reduces them by segment. Index -1 reads zeros and is written nowhere."""

import math
from collections.abc import Callable

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.tensors import Size, ensure_shape, num_rows


def as_matrix(x: tf.Tensor) -> tf.Tensor:
    width = x.shape[1:].num_elements()
    if width is None:
        width = tf.reduce_prod(tf.shape(x, tf.int64)[1:])
    return x if x.shape.rank == 2 else tf.reshape(x, [num_rows(x), width])


def with_rows_like(matrix: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Undoes `as_matrix(x)`, for any number of rows."""
    shape = tf.concat([tf.shape(matrix, tf.int64)[:1], tf.shape(x, tf.int64)[1:]], axis=0)
    return ensure_shape(tf.reshape(matrix, shape), matrix.shape[:1].concatenate(x.shape[1:]))


def numbers(count: Size) -> tf.Tensor:
    if isinstance(count, int) or target.current().form is not target.Form.XLA:
        return tf.range(count, dtype=tf.int64)
    return tf.cast(tf.range(_narrowed_for_xla(count)), tf.int64)


def _narrowed_for_xla(size: Size) -> Size:
    """A size that XLA learns only as it runs, such as that of a branch's result, must be int32."""
    return tf.cast(size, tf.int32) if target.current().form is target.Form.XLA else size


def replace(values: tf.Tensor, where: tf.Tensor, by: float) -> tf.Tensor:
    return tf.where(where, tf.constant(by, values.dtype), values)


def divide(dividends: tf.Tensor, divisors: tf.Tensor) -> tf.Tensor:
    """A graph's optimizer may turn `/` into a product, which rounds twice. It leaves these."""
    quotient = tf.truncatediv if dividends.dtype.is_integer else tf.math.divide_no_nan
    return quotient(dividends, divisors)


def take(rows: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    zeros_first = tf.pad(rows, [[1, 0]] + [[0, 0]] * (rows.shape.rank - 1))
    return tf.gather(zeros_first, index + 1)


def reduced(
    reduce: Callable[..., tf.Tensor], rows: tf.Tensor, segments: tf.Tensor, size: Size
) -> tf.Tensor:
    if (isinstance(size, int) and size > 0) or target.current().has_kernels:
        return reduce(rows, segments, size)
    # XLA refuses to have no segments, and in a branch it cannot differentiate a slice of them.
    size = _narrowed_for_xla(size)
    padded = reduce(rows, segments, tf.maximum(size, 1))
    return tf.gather(padded, numbers(size)) if target.current().is_xla_branch else padded[:size]


def sums(rows: tf.Tensor, segments: tf.Tensor, size: Size) -> tf.Tensor:
    return reduced(tf.math.unsorted_segment_sum, rows, segments, size)


def counts(segments: tf.Tensor, size: Size) -> tf.Tensor:
    return sums(tf.ones_like(segments), segments, size)


def weighted_by_segment(
    rows: tf.Tensor, weights: tf.Tensor | None, segments: tf.Tensor, size: Size, combiner: str
) -> tf.Tensor:
    """Weighted sums, which "mean" divides by the weights' sum, and "sqrtn" by their norm."""
    if combiner not in ("mean", "sqrtn"):
        return sums(rows if weights is None else rows * weights[:, None], segments, size)
    if weights is None:
        divisors, _ = _divisors(tf.ones_like(segments, rows.dtype), segments, size, combiner)
        return divide(sums(rows, segments, size), divisors[:, None])
    # The two terms of the quotient rule nearly cancel, so they meet in float64, once for each row.
    weights = tf.cast(weights, tf.float64)
    divisors, is_zero = _divisors(weights, segments, size, combiner)
    shares = tf.cast(divide(weights, take(divisors, segments)), rows.dtype)
    return replace(sums(rows * shares[:, None], segments, size), is_zero[:, None], 0)


def _divisors(
    weights: tf.Tensor, segments: tf.Tensor, size: Size, combiner: str
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each segment's divisor and whether it was 0. Then it is 1, to keep NaN out of gradients."""
    totals = sums(weights if combiner == "mean" else weights * weights, segments, size)
    safe = replace(totals, is_zero := totals == 0, 1)
    return safe if combiner == "mean" else tf.sqrt(safe), is_zero


def extremes(rows: tf.Tensor, segments: tf.Tensor, size: Size, reduce_op: str) -> tf.Tensor:
    """The max or min by the kernels' rules, with no gradient.

    The stock ops drop NaN, and give the last finite value for an infinity or an empty segment.
    """
    largest = reduce_op == "max"
    reduce = tf.math.unsorted_segment_max if largest else tf.math.unsorted_segment_min
    best = reduced(reduce, tf.stop_gradient(rows), segments, size)

    def anywhere(holds: tf.Tensor) -> tf.Tensor:
        return sums(tf.cast(holds, tf.int32), segments, size) > 0

    if rows.dtype.is_floating:
        worst = -math.inf if largest else math.inf
        best = replace(best, ~anywhere(rows != worst), worst)
        best = replace(best, anywhere(tf.math.is_nan(rows)), math.nan)
    return replace(best, counts(segments, size)[:, None] == 0, 0)


def first_equal(keys: tf.Tensor) -> tf.Tensor:
    """For each key, where it first occurs. This is `tf.unique` with a fixed shape."""
    size, order = num_rows(keys), tf.cast(tf.argsort(keys), tf.int64)
    ordered = tf.gather(keys, order)
    run = tf.cumsum(tf.cast(ordered != tf.concat([ordered[:1], ordered[:-1]], 0), tf.int64))
    first = reduced(tf.math.unsorted_segment_min, order, run, size)
    return sums(tf.gather(first, run), order, size)
