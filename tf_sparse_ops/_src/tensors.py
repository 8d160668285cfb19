"""Sizes, shapes and types of tensors that have been checked."""

from typing import TypeAlias

import tensorflow as tf

from tf_sparse_ops._src.target import on_the_host

Size: TypeAlias = int | tf.Tensor


def num_rows(x: tf.Tensor) -> Size:
    return size_of(x, 0)


def size_of(x: tf.Tensor, axis: int) -> Size:
    if (known := tf.compat.dimension_value(x.shape[axis])) is not None:
        return known
    shape = tf.shape(x, tf.int64)
    with on_the_host():
        return shape[axis]


def num_runs(starts: tf.Tensor) -> Size:
    """Of a list that has the start of each, and the end of the last."""
    length = num_rows(starts)
    with on_the_host():
        return length - 1


def as_shape(*sizes: Size) -> tf.Tensor:
    """In int32, which stays on the host."""
    with on_the_host():
        return tf.stack([tf.cast(size, tf.int32) for size in sizes])


def are_equal(first: Size, second: Size) -> bool | tf.Tensor:
    with on_the_host():
        return first == second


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
