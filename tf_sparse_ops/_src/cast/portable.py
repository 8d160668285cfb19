"""The casts of cc/core/rounding.h. They work on bits, as float arithmetic flushes subnormals."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src.stock.checks import require, with_shape
from tf_sparse_ops._src.stock.philox import first_words
from tf_sparse_ops._src.stock.segments import replace
from tf_sparse_ops._src.stock.surrogates import differentiated_as
from tf_sparse_ops._src.stock.words import word
from tf_sparse_ops._src.tensors import ensure_shape

_SEEDING_KEY = 0x02461E29_3EC8F720


class _Format(NamedTuple):
    bits: tf.DType
    mantissa_bits: int
    bias: int

    @property
    def infinity(self) -> int:
        return (2 * self.bias + 1) << self.mantissa_bits


_FORMATS = {
    tf.float16: _Format(tf.int16, 10, 15),
    tf.bfloat16: _Format(tf.int16, 7, 127),
    tf.float32: _Format(tf.int32, 23, 127),
    tf.float64: _Format(tf.int64, 52, 1023),
}

_Rule = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Whether to round `significand * 2^power` up to the next integer."""


def key_and_counter(seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`StatelessRandomGetKeyCounter` as it is outside XLA, which has another for some seeds."""
    counter = word(tf.cast(with_shape("seed", seed, [2]), tf.int64))
    mixed = first_words(tf.constant([2, 2]), word(_SEEDING_KEY)[None], counter)
    key, stream = tf.unstack(tf.bitcast(mixed, tf.uint64))
    return key[None], tf.stack([word(0), stream])


def stochastic_cast(x: tf.Tensor, key: tf.Tensor, counter: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    length = tf.size(counter)
    fits = (tf.rank(counter) == 1) & (length >= 1) & (length <= 2)
    with require(fits, "`counter` must have shape [1] or [2]"):
        counter = tf.concat([tf.reshape(counter, [-1]), tf.zeros([1], tf.uint64)], axis=0)[:2]
    words = first_words(tf.size(x, tf.int64)[None], with_shape("key", key, [1]), counter)
    return round_by_chance(x, tf.reshape(tf.cast(words, tf.int64), tf.shape(x, tf.int64)), dtype)


def round_by_chance(x: tf.Tensor, words: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    def rounds_up(significand: tf.Tensor, power: tf.Tensor) -> tf.Tensor:
        return words < _and(_shifted(significand, power + 32), 2**32 - 1)

    return _round(x, dtype, rounds_up)


def nearest_cast(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    def rounds_up(significand: tf.Tensor, power: tf.Tensor) -> tf.Tensor:
        halves = _shifted(significand, power + 1)
        past_half = _shifted(halves, -power - 1) != significand
        return (_and(halves, 1) == 1) & (past_half | (_and(halves, 2) == 2))

    return _round(x, dtype, rounds_up)


def _round(x: tf.Tensor, dtype: tf.DType, rounds_up: _Rule) -> tf.Tensor:
    source = _FORMATS[x.dtype]
    bits = tf.cast(tf.bitcast(x, source.bits), tf.int64)
    negative, magnitude = bits < 0, _and(bits, source.bits.max)
    is_nan = magnitude > source.infinity
    field = tf.maximum(magnitude // 2**source.mantissa_bits, 1)
    significand, exponent = magnitude - (field - 1) * 2**source.mantissa_bits, field - source.bias

    def in_steps_of(step_exponent: int | tf.Tensor) -> tf.Tensor:
        power = exponent - source.mantissa_bits - step_exponent
        return _shifted(significand, power) + tf.cast(rounds_up(significand, power), tf.int64)

    if dtype.is_integer:
        whole = tf.where((exponent < 32) & (magnitude < source.infinity), in_steps_of(0), 2**32)
        whole = replace(tf.where(negative, -whole, whole), is_nan, 0)
        output = tf.cast(tf.clip_by_value(whole, dtype.min, dtype.max), dtype)
        return ensure_shape(output, x.shape)

    target = _FORMATS[dtype]
    binade = tf.maximum(exponent + target.bias, 1)
    rounded = (binade - 1) * 2**target.mantissa_bits
    rounded += in_steps_of(binade - target.bias - target.mantissa_bits)
    rounded = tf.where(
        magnitude < source.infinity, tf.minimum(rounded, target.infinity - 1), target.infinity
    )
    rounded = replace(rounded, is_nan, target.infinity + 2 ** (target.mantissa_bits - 1))
    output = tf.bitcast(tf.cast(tf.where(negative, rounded - 2**15, rounded), target.bits), dtype)
    return differentiated_as(ensure_shape(output, x.shape), x)


def _shifted(value: tf.Tensor, power: tf.Tensor) -> tf.Tensor:
    """The low bits of `floor(value * 2^power)`."""
    left, right = tf.clip_by_value(power, 0, 63), tf.clip_by_value(-power, 0, 63)
    return tf.bitwise.left_shift(tf.bitwise.right_shift(value, right), left)


def _and(value: tf.Tensor, mask: int) -> tf.Tensor:
    return tf.bitwise.bitwise_and(value, tf.constant(mask, tf.int64))
