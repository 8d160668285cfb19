"""Finds the bags of a sparse matrix of ids."""

import tensorflow as tf

from tf_sparse_ops._src.stock.checks import with_shape
from tf_sparse_ops._src.stock.segments import counts, replace
from tf_sparse_ops._src.tensors import num_rows


def in_row_order(sparse: tf.SparseTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The indices and values of a matrix. An entry outside it comes first, at `[-1, -1]`."""
    outside = (sparse.indices < 0) | (sparse.indices >= sparse.dense_shape)
    indices = replace(sparse.indices, tf.reduce_any(outside, axis=1, keepdims=True), -1)
    by_column = tf.argsort(indices[:, 1], stable=True)
    order = tf.gather(by_column, tf.argsort(tf.gather(indices[:, 0], by_column), stable=True))
    values = with_shape("values", sparse.values, [num_rows(indices)])
    return tf.gather(indices, order), tf.gather(values, order)


def row_starts(rows: tf.Tensor, height: tf.Tensor) -> tf.Tensor:
    """Entries outside the matrix join no bag."""
    return tf.cumsum(counts(rows, height), exclusive=True) + tf.math.count_nonzero(rows < 0)
