"""Carries gradients between the replicas of a synchronous `tf.distribute` strategy.

TensorFlow crashes in exchanging a sparse gradient that has no rows on any replica. So an empty one
gets a spare row: row 0, filled with -0.0. That is harmless to Keras's optimizers. FTRL moves a row
even for a zero gradient, so our optimizers know the spare row by its sign, and drop it.
"""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._forms import is_traced_for_xla
from tf_sparse_ops._gradients import Gradient, values_of, with_values
from tf_sparse_ops._tensors import widen


def summed_over_replicas(grads: Sequence[Gradient]) -> list[Gradient]:
    """A sparse gradient comes back with the rows of all replicas, and a half type as float32."""
    if not _has_other_replicas():
        return list(grads)
    # TensorFlow cannot exchange bfloat16.
    sent = [never_empty(with_values(grad, widen(values_of(grad)))) for grad in grads]
    received = tf.distribute.get_replica_context().all_reduce("sum", sent)
    return [without_spare_rows(grad) for grad in received]


def never_empty(grad: Gradient) -> Gradient:
    if not (isinstance(grad, tf.IndexedSlices) and _has_other_replicas()):
        return grad
    missing = 1 - tf.minimum(tf.shape(grad.indices), 1)
    spare = -tf.zeros(tf.concat([missing, tf.shape(grad.values)[1:]], axis=0), grad.dtype)
    indices = tf.concat([grad.indices, tf.zeros(missing, grad.indices.dtype)], axis=0)
    return tf.IndexedSlices(tf.concat([grad.values, spare], axis=0), indices, grad.dense_shape)


def without_spare_rows(grad: Gradient) -> Gradient:
    if not (isinstance(grad, tf.IndexedSlices) and _has_other_replicas()):
        return grad
    marked = (grad.values == 0) & (1 / grad.values < 0)
    spare = (grad.indices == 0) & tf.reduce_all(marked, axis=tf.range(1, tf.rank(marked)))
    if is_traced_for_xla():  # It needs a fixed length, and writes nothing for a bad index.
        indices = tf.where(spare, -tf.ones_like(grad.indices), grad.indices)
        return tf.IndexedSlices(grad.values, indices, grad.dense_shape)
    return tf.IndexedSlices(grad.values[~spare], grad.indices[~spare], grad.dense_shape)


def _has_other_replicas() -> bool:
    context = tf.distribute.get_replica_context()
    return context is not None and bool(context.num_replicas_in_sync > 1)
