"""Arithmetic modulo 2^64."""

import numpy as np
import tensorflow as tf


def word(value: int | tf.Tensor) -> tf.Tensor:
    """A uint64 with the bits of an int64 tensor or of a number."""
    if isinstance(value, int):
        return tf.constant(np.uint64(value))
    return tf.bitcast(value, tf.uint64)


def low_half(z: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.bitwise_and(z, word(2**32 - 1))


def high_half(z: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.right_shift(z, word(32))
