"""Finds the bags of a sparse matrix of ids, by ops that XLA lacks."""

import tensorflow as tf


def in_row_order(sparse: tf.SparseTensor) -> tuple[tf.Tensor, tf.Tensor]:
    indices, values = tf.raw_ops.SparseReorder(
        input_indices=sparse.indices, input_values=sparse.values, input_shape=sparse.dense_shape
    )
    return indices, values


def row_starts(rows: tf.Tensor, height: tf.Tensor) -> tf.Tensor:
    return tf.searchsorted(rows, tf.range(height), out_type=tf.int64)
