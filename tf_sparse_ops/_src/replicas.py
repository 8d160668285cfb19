"""Carries gradients between the replicas of a synchronous `tf.distribute` strategy."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradient, values_of, with_values
from tf_sparse_ops._src.spare_rows import spare_values, without_spare_rows
from tf_sparse_ops._src.tensors import widen


def summed_over_replicas(grads: Sequence[Gradient]) -> list[Gradient]:
    """A sparse gradient comes back with the rows of all replicas, and a half type as float32."""
    if not _has_other_replicas():
        return list(grads)
    # TensorFlow cannot exchange bfloat16.
    sent = [never_empty(with_values(grad, widen(values_of(grad)))) for grad in grads]
    received = tf.distribute.get_replica_context().all_reduce("sum", sent)
    return [without_spare_rows(grad) for grad in received]


def never_empty(grad: Gradient) -> Gradient:
    """TensorFlow crashes in exchanging a sparse gradient that has no rows on any replica."""
    if not (isinstance(grad, tf.IndexedSlices) and _has_other_replicas()):
        return grad
    missing = 1 - tf.minimum(tf.shape(grad.indices), 1)
    spare = spare_values(tf.concat([missing, tf.shape(grad.values)[1:]], axis=0), grad.dtype)
    indices = tf.concat([grad.indices, tf.zeros(missing, grad.indices.dtype)], axis=0)
    return tf.IndexedSlices(tf.concat([grad.values, spare], axis=0), indices, grad.dense_shape)


def _has_other_replicas() -> bool:
    context = tf.distribute.get_replica_context()
    return context is not None and bool(context.num_replicas_in_sync > 1)
