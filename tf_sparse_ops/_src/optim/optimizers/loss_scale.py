"""Dynamic loss scaling that keeps a step's cost independent of the table's size."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradient, values_of
from tf_sparse_ops._src.kernel_layer import serializable


@serializable
class LossScaleOptimizer(keras.optimizers.LossScaleOptimizer):
    """Keras's `LossScaleOptimizer`, checking only the rows of a sparse gradient for overflow.

    Keras's own gives the same results, but fills a table-sized mask at every step. Under
    `mixed_float16`, wrap your optimizer in this one before `compile` wraps it in that.

    >>> optimizer = tso.optimizers.LossScaleOptimizer(tso.optimizers.Ftrl(0.1), initial_scale=8.0)
    >>> float(optimizer.scale_loss(2.0))
    16.0

    Args:
        inner_optimizer: The optimizer that takes the steps.
        initial_scale: What the loss is multiplied by at first.
        dynamic_growth_steps: After this many steps with no overflow, the scale doubles.
        name: The optimizer's name.
        **kwargs: Accepted as Keras's accepts them.
    """

    def check_finite(self, grads: Sequence[Gradient | None]) -> tf.Tensor:
        finite = super().check_finite([values_of(grad) for grad in grads])
        # Keras asks one replica only, though it has not summed their gradients yet.
        overflows = tf.cast(~finite, tf.float32)
        return tf.distribute.get_replica_context().all_reduce("sum", overflows) == 0

    def exclude_from_weight_decay(self, *args: Any, **kwargs: Any) -> None:
        """Keras's wrapper would accept this, and not pass it on."""
        self.inner_optimizer.exclude_from_weight_decay(*args, **kwargs)
