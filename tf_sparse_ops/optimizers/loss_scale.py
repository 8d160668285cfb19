"""Dynamic loss scaling that keeps a step's cost independent of the table's size."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_sparse_ops._gradients import Gradient, values_of
from tf_sparse_ops._keras import serializable


@serializable
class LossScaleOptimizer(keras.optimizers.LossScaleOptimizer):
    """Keras's `LossScaleOptimizer`, checking only the rows of a sparse gradient for overflow.

    Keras's own gives the same results, but fills a table-sized mask at every step. Under
    `mixed_float16`, wrap your optimizer in this one before `compile` wraps it in that.
    """

    def check_finite(self, grads: Sequence[Gradient | None]) -> tf.Tensor:
        finite = super().check_finite([values_of(grad) for grad in grads])
        # Keras asks one replica only, though it has not summed their gradients yet.
        overflows = tf.cast(~finite, tf.float32)
        return tf.distribute.get_replica_context().all_reduce("sum", overflows) == 0
