"""Arithmetic modulo 2^64."""

import numpy as np
import tensorflow as tf

GOLDEN_RATIO = 0x9E3779B97F4A7C15


def word(value: int | tf.Tensor) -> tf.Tensor:
    """A uint64 with the bits of an int64 tensor or of a number."""
    if isinstance(value, int):
        return tf.constant(np.uint64(value))
    return tf.bitcast(value, tf.uint64)


def low_half(z: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.bitwise_and(z, word(2**32 - 1))


def high_half(z: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.right_shift(z, word(32))


def fold(z: tf.Tensor, shift: int) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(z, tf.bitwise.right_shift(z, word(shift)))


def scramble(z: tf.Tensor) -> tf.Tensor:
    """SplitMix64's output function."""
    z = fold(z, 30) * word(0xBF58476D1CE4E5B9)
    return fold(fold(z, 27) * word(0x94D049BB133111EB), 31)


def high_product(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """The upper word of the full product."""
    first = high_half(a) * low_half(b) + high_half(low_half(a) * low_half(b))
    second = low_half(a) * high_half(b) + low_half(first)
    return high_half(a) * high_half(b) + high_half(first) + high_half(second)
