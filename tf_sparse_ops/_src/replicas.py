"""Carries gradients between the replicas of a synchronous `tf.distribute` strategy."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradient, values_of, with_values
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.worker_step import current_step, summed


def summed_over_replicas(grads: Sequence[Gradient]) -> list[Gradient]:
    """A sparse gradient comes back with the rows of all replicas, and a half type as float32."""
    if not _has_other_replicas():
        return list(grads)
    # TensorFlow cannot exchange bfloat16.
    sent = [never_empty(with_values(grad, widen(values_of(grad)))) for grad in grads]
    received: list[Gradient] = tf.distribute.get_replica_context().all_reduce("sum", sent)
    return received


def never_empty(grad: Gradient) -> Gradient:
    """Adds a row of zeros if need be: TensorFlow crashes in exchanging no rows at all."""
    if not (isinstance(grad, tf.IndexedSlices) and _has_other_replicas()):
        return grad
    missing = 1 - tf.minimum(tf.shape(grad.indices), 1)
    zeros = tf.zeros(tf.concat([missing, tf.shape(grad.values)[1:]], axis=0), grad.dtype)
    indices = tf.concat([grad.indices, tf.zeros(missing, grad.indices.dtype)], axis=0)
    return tf.IndexedSlices(tf.concat([grad.values, zeros], axis=0), indices, grad.dense_shape)


def rows_of_all_replicas(rows: tf.IndexedSlices) -> tf.IndexedSlices:
    """Exactly the rows that were given, for a step that even a row of zeros would move."""
    if step := current_step():
        return summed(step.workers, [rows])[0]
    marker = tf.constant([tf.int64.min], tf.int64)
    indices = tf.concat([tf.cast(rows.indices, tf.int64), marker], axis=0)
    zeros = tf.zeros(tf.concat([[1], tf.shape(rows.values)[1:]], axis=0), rows.dtype)
    sent = tf.IndexedSlices(tf.concat([rows.values, zeros], axis=0), indices, rows.dense_shape)
    (received,) = summed_over_replicas([sent])
    real = received.indices != marker
    return tf.IndexedSlices(received.values[real], received.indices[real], rows.dense_shape)


def once_for_all_replicas(work: Callable[[], None]) -> None:
    """For the state that the replicas of a process share."""
    if _has_other_replicas():
        tf.distribute.get_replica_context().merge_call(lambda _: work())
    else:
        work()


def _has_other_replicas() -> bool:
    """Of one of TensorFlow's strategies. Ours has summed before, and exchanges no rows here."""
    context = tf.distribute.get_replica_context()
    return context is not None and context.num_replicas_in_sync > 1 and current_step() is None
