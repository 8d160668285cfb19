"""Adds rows of one array into rows of another, which several families are built on."""

import tensorflow as tf

from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.stock.checks import checked_index, checked_size
from tf_sparse_ops._src.stock.segments import as_matrix, replace, sums, take, with_rows_like
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import Size, num_rows, widen


def summed_rows(x: tf.Tensor, rows: tf.Tensor, segments: tf.Tensor, size: Size) -> tf.Tensor:
    """`out[segments[i]] += x[rows[i]]`, for an output of `size` rows."""
    return choose(summed_by_kernel, _summed_by_stock_ops)(x, rows, segments, size)


def summed_by_kernel(x: tf.Tensor, rows: tf.Tensor, segments: tf.Tensor, size: Size) -> tf.Tensor:
    """Unlike a stock segment sum, it is deterministic on a GPU."""
    return raw_ops.tso_send_recv(x, size, rows, [], segments, [])[0]


def _summed_by_stock_ops(
    x: tf.Tensor, rows: tf.Tensor, segments: tf.Tensor, size: Size
) -> tf.Tensor:
    size = checked_size("size", size)
    rows = checked_index("rows", rows, num_rows(x))
    segments = replace(checked_index("segments", segments, size), rows < 0, -1)
    totals = sums(take(as_matrix(widen(x)), rows), segments, size)
    return with_rows_like(tf.cast(totals, x.dtype), x)
