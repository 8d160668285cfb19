"""The rules of cc/core/update_rules.h, on matrices in the type that sums are kept in.

Each takes the gradient, the weights, the slots, the rate and its own settings, and returns the new
weights and slots.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import tensorflow as tf

State = list[tf.Tensor]


def _sgd(grad: tf.Tensor, var: tf.Tensor, _: State, lr: tf.Tensor) -> State:
    return [var - lr * grad]


def _adagrad(
    grad: tf.Tensor, var: tf.Tensor, slots: State, lr: tf.Tensor, epsilon: tf.Tensor
) -> State:
    total = slots[0] + tf.square(grad)
    return [var - lr * grad / tf.sqrt(total + epsilon), total]


def _rowwise_adagrad(
    grad: tf.Tensor, var: tf.Tensor, slots: State, lr: tf.Tensor, epsilon: tf.Tensor
) -> State:
    total = tf.cast(slots[0] + tf.reduce_mean(tf.square(grad), axis=1, keepdims=True), tf.float32)
    scale = tf.math.divide_no_nan(lr, tf.sqrt(tf.cast(total, grad.dtype)) + epsilon)
    return [var - scale * grad, total]


def _adam(
    grad: tf.Tensor, var: tf.Tensor, slots: State, lr: tf.Tensor, *settings: tf.Tensor
) -> State:
    """With a third slot, it is AMSGrad."""
    one_minus_beta_1, one_minus_beta_2, epsilon = settings
    momentum = slots[0] + (grad - slots[0]) * one_minus_beta_1
    velocity = slots[1] + (tf.square(grad) - slots[1]) * one_minus_beta_2
    moments = [momentum, velocity, *(tf.maximum(velocity, largest) for largest in slots[2:])]
    return [var - momentum * lr / (tf.sqrt(moments[-1]) + epsilon), *moments]


def _ftrl(
    grad: tf.Tensor, var: tf.Tensor, slots: State, lr: tf.Tensor, *settings: tf.Tensor, warm: bool
) -> State:
    (accum, linear), (l1, l2, lr_power, l2_shrinkage) = slots, settings
    new_accum = accum + tf.square(grad)
    before, after = _raised(accum, -lr_power), _raised(new_accum, -lr_power)
    if warm:
        explaining = -var * (before / lr + 2 * l2) - tf.sign(var) * l1
        linear = tf.where(var == 0, tf.clip_by_value(linear, -l1, l1), explaining)
    linear += grad + 2 * l2_shrinkage * var - (after - before) / lr * var
    var = tf.math.divide_no_nan(tf.clip_by_value(linear, -l1, l1) - linear, after / lr + 2 * l2)
    return [var, new_accum, linear]


def _raised(x: tf.Tensor, power: tf.Tensor) -> tf.Tensor:
    """The step subtracts two of these, which magnifies the larger error of `pow`."""
    return tf.where(power == 0.5, tf.sqrt(x), x**power)


class Rule(NamedTuple):
    step: Callable[..., State]
    skips_at_zero_rate: bool
    prepare: Callable[..., Sequence[tf.Tensor]] = lambda *settings: settings
    """What is worked out from the settings in float64, before they are narrowed."""


_ADAM = Rule(_adam, False, lambda beta_1, beta_2, epsilon: (1 - beta_1, 1 - beta_2, epsilon))
RULES = {
    "sgd": Rule(_sgd, True),
    "adagrad": Rule(_adagrad, False),
    "rowwise_adagrad": Rule(_rowwise_adagrad, True),
    "adam": _ADAM,
    "amsgrad": _ADAM,
    "ftrl": Rule(partial(_ftrl, warm=False), True),
    "warm_ftrl": Rule(partial(_ftrl, warm=True), True),
}
