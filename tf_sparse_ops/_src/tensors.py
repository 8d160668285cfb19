"""Sizes, shapes and types of tensors that have been checked."""

from typing import TypeAlias

import tensorflow as tf

Size: TypeAlias = int | tf.Tensor


def num_rows(x: tf.Tensor) -> Size:
    known = tf.compat.dimension_value(x.shape[0])
    return tf.shape(x, tf.int64)[0] if known is None else known


def ensure_shape(tensor: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """For a shape whose rank may be unknown, on which `tf.ensure_shape` fails under XLA."""
    return tensor if shape.rank is None else tf.ensure_shape(tensor, shape)


def widen(x: tf.Tensor) -> tf.Tensor:
    """`x` in the type that its sums are kept in."""
    return tf.cast(x, tf.float32) if is_half(x) else x


def is_half(x: tf.Tensor) -> bool:
    return tf.as_dtype(x.dtype) in (tf.float16, tf.bfloat16)


def as_float64(value: float | tf.Tensor) -> tf.Tensor:
    """`tf.cast` alone would round a Python number to float32 on the way."""
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=tf.float64), tf.float64)
