"""A sparse gradient that cannot be empty names row 0 in place of nothing, and fills it with -0.0.

XLA needs a fixed number of rows, and an exchange between replicas at least one. FTRL moves a row
even for a zero gradient, so it knows a spare row by its sign, which no sum from +0.0 ends with.
"""

import tensorflow as tf

from tf_sparse_ops._src.compat import is_traced_for_xla
from tf_sparse_ops._src.gradients import Gradient


def spare_values(shape: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return -tf.zeros(shape, dtype)  # TensorFlow's cache of constants takes -0.0 for 0.0.


def without_spare_rows(grad: Gradient) -> Gradient:
    if not isinstance(grad, tf.IndexedSlices):
        return grad
    values, indices = grad.values, grad.indices
    if is_traced_for_xla():  # It writes nothing for a bad index.
        spare = (indices == 0) & _are_spare(values)
        indices = tf.where(spare, -tf.ones_like(indices), indices)
        return tf.IndexedSlices(values, indices, grad.dense_shape)

    def real_rows() -> tuple[tf.Tensor, tf.Tensor]:
        real = (indices != 0) | ~_are_spare(values)
        return values[real], indices[real]

    # Most gradients have none, and are neither read whole nor copied.
    has_spare = tf.reduce_any(_are_spare(tf.gather(values, tf.where(indices == 0)[:, 0])))
    kept = tf.cond(has_spare, real_rows, lambda: (values, indices))
    return tf.IndexedSlices(*kept, grad.dense_shape)


def _are_spare(rows: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all((rows == 0) & (1 / rows < 0), axis=tf.range(1, tf.rank(rows)))
