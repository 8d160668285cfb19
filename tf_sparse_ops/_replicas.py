"""Sums gradients over the replicas of a synchronous `tf.distribute` strategy."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._arguments import widen
from tf_sparse_ops._forms import is_traced_for_xla
from tf_sparse_ops._gradients import Gradient


def summed_over_replicas(grads: Sequence[Gradient]) -> list[Gradient]:
    """A sparse gradient comes back with the rows of all replicas, and a half type as float32."""
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return list(grads)
    return [_received(grad) for grad in context.all_reduce("sum", list(map(_to_send, grads)))]


def _to_send(grad: Gradient) -> Gradient:
    """TensorFlow cannot send bfloat16, and crashes when no replica has a row to send."""
    if not isinstance(grad, tf.IndexedSlices):
        return widen(grad)
    values = widen(grad.values)
    spare_row = tf.zeros(tf.concat([[1], tf.shape(values)[1:]], axis=0), values.dtype)
    indices = tf.concat([grad.indices, [grad.indices.dtype.min]], axis=0)
    return tf.IndexedSlices(tf.concat([values, spare_row], axis=0), indices, grad.dense_shape)


def _received(grad: Gradient) -> Gradient:
    # Under XLA the spare rows stay, as their index writes nothing there.
    if not isinstance(grad, tf.IndexedSlices) or is_traced_for_xla():
        return grad
    kept = tf.where(grad.indices != grad.indices.dtype.min)[:, 0]
    return tf.IndexedSlices(
        tf.gather(grad.values, kept), tf.gather(grad.indices, kept), grad.dense_shape
    )
