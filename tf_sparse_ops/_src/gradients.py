"""What the gradient functions of our ops share."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
Gradients = list[Gradient | None]
GradientFunction = Callable[..., Gradients]


def values_of(grad: Gradient) -> tf.Tensor:
    return grad.values if isinstance(grad, tf.IndexedSlices) else grad


def with_values(grad: Gradient, values: tf.Tensor) -> Gradient:
    if isinstance(grad, tf.IndexedSlices):
        return tf.IndexedSlices(values, grad.indices, grad.dense_shape)
    return values


def gradient_of(op_name: str) -> Callable[[GradientFunction], GradientFunction]:
    """Registers a function that takes dense gradients, and returns those of the first inputs."""

    def register(function: GradientFunction) -> GradientFunction:
        @tf.RegisterGradient(op_name)
        def for_all_inputs(op: tf.Operation, *upstream: Any) -> Gradients:
            dense = (None if grad is None else tf.convert_to_tensor(grad) for grad in upstream)
            first = function(op, *dense)
            return first + [None] * (len(op.inputs) - len(first))

        return function

    return register


def text_attr(op: tf.Operation, name: str) -> str:
    text: str = tf.compat.as_str(op.get_attr(name))
    return text
