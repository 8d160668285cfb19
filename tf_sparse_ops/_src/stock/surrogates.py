"""Gradients that are a rule of ours, and not the derivative of the stock ops that give a value."""

from collections.abc import Callable

import tensorflow as tf


@tf.custom_gradient
def differentiated_as(
    value: tf.Tensor, surrogate: tf.Tensor
) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple[None, tf.Tensor]]]:
    """`value`, whose gradient goes to `surrogate`. Adding and subtracting that would spoil inf."""
    dtype = surrogate.dtype
    return tf.identity(value), lambda grad: (None, tf.cast(tf.convert_to_tensor(grad), dtype))
