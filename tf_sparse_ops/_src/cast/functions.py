"""Casts that round up or down at random, so that they are right on average."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.cast import native, portable
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import DTypeLike, TensorLike

Algorithm: TypeAlias = str | int | tf.random.Algorithm

_TARGET_TYPES = (tf.int8, tf.uint8, tf.int16, tf.int32, tf.bfloat16, tf.float16)
_ALGORITHMS = ("philox", "auto_select")


def stochastic_cast(
    x: TensorLike, dtype: DTypeLike, seed: TensorLike, alg: Algorithm = "philox"
) -> tf.Tensor:
    """Rounds each element to one of its two neighbours in `dtype`, the nearer one more often.

    Values out of range saturate. The same seed gives the same bits on every device.

    >>> rounded = tso.stochastic_cast(tf.fill([100_000], 0.25), tf.int8, seed=[1, 2])
    >>> round(float(rounded.numpy().mean()), 2)
    0.25

    Args:
        x: Floats of any shape. For a float `dtype`, float32 or float64.
        dtype: int8, uint8, int16, int32, bfloat16 or float16.
        seed: Two integers, as for `tf.random.stateless_uniform`.
        alg: `"philox"`, `"auto_select"` or the matching `tf.random.Algorithm`.

    Returns:
        A tensor of `dtype` with the shape of `x`.
    """
    seed = arguments.as_indices("seed", seed, labels=True)
    arguments.check_dtype("seed", seed.dtype, arguments.INDEX_TYPES)
    arguments.check_shape("seed", seed, [2])
    key, counter = choose(native.key_and_counter, portable.key_and_counter)(seed)
    return stochastic_cast_with_key(x, dtype, key, counter, alg)


def stochastic_cast_with_key(
    x: TensorLike, dtype: DTypeLike, key: TensorLike, counter: TensorLike, alg: Algorithm = "philox"
) -> tf.Tensor:
    """`stochastic_cast`, with Philox's own key and counter in place of a seed.

    >>> tso.stochastic_cast_with_key([2.0, -300.5], tf.int8, key=[20], counter=[30]).numpy()
    array([   2, -128], dtype=int8)

    Args:
        x: Floats of any shape. For a float `dtype`, float32 or float64.
        dtype: int8, uint8, int16, int32, bfloat16 or float16.
        key: uint64 `[1]`.
        counter: uint64 `[2]`, or `[1]` for one that ends in 0.
        alg: `"philox"`, `"auto_select"` or the matching `tf.random.Algorithm`.

    Returns:
        A tensor of `dtype` with the shape of `x`.
    """
    names = {key: known.name for known in tf.random.Algorithm for key in (known, known.value)}
    arguments.choice("alg", names.get(alg, alg), _ALGORITHMS)
    x, dtype = _checked_types(x, dtype)
    key, counter = _as_words("key", key), _as_words("counter", counter)
    arguments.check_shape("key", key, [1])
    if not any(counter.shape.is_compatible_with([length]) for length in (1, 2)):
        raise ValueError(f"`counter` must have shape [1] or [2], but has shape {counter.shape}")
    return choose(native.stochastic_cast, portable.stochastic_cast)(x, key, counter, dtype)


def nearest_cast(x: TensorLike, dtype: DTypeLike) -> tf.Tensor:
    """Rounds to nearest, ties to even, with `stochastic_cast`'s types, edges and gradient."""
    x, dtype = _checked_types(x, dtype)
    return choose(native.nearest_cast, portable.nearest_cast)(x, dtype)


def target_type(name: str, dtype: DTypeLike) -> tf.DType:
    if isinstance(dtype, str):
        dtype = arguments.choice(name, dtype, [option.name for option in _TARGET_TYPES])
    target = tf.as_dtype(dtype)
    arguments.check_dtype(name, target, _TARGET_TYPES)
    return target


def _as_words(name: str, value: TensorLike) -> tf.Tensor:
    """In a graph, TensorFlow would wrap a negative number, and round a large one beside a small."""
    if isinstance(value, list | tuple) and all(isinstance(word, int) for word in value):
        value = np.array([arguments.integer(name, word, 0, 2**64 - 1) for word in value], np.uint64)
    return arguments.as_dtype(name, value, tf.uint64)


def _checked_types(x: TensorLike, dtype: DTypeLike) -> tuple[tf.Tensor, tf.DType]:
    x, dtype = arguments.as_floats("x", x), target_type("dtype", dtype)
    if dtype.is_floating:
        arguments.check_dtype("x", x.dtype, [tf.float32, tf.float64])
    return x, dtype
