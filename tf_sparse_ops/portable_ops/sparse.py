"""`tf.sparse.reorder`, which XLA lacks."""

import tensorflow as tf

from tf_sparse_ops.portable_ops.segments import replace


def reorder(sparse: tf.SparseTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The indices and values of a matrix. An entry outside it comes first, at `[-1, -1]`."""
    outside = (sparse.indices < 0) | (sparse.indices >= sparse.dense_shape)
    indices = replace(sparse.indices, tf.reduce_any(outside, axis=1, keepdims=True), -1)
    by_column = tf.argsort(indices[:, 1], stable=True)
    order = tf.gather(by_column, tf.argsort(tf.gather(indices[:, 0], by_column), stable=True))
    return tf.gather(indices, order), tf.gather(sparse.values, order)
