"""The values that a table, or each of its shards, starts with."""

import copy
import math
import random
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src.row_variable import RowVariable

_PLAIN_DRAWS = (
    keras.initializers.RandomNormal,
    keras.initializers.RandomUniform,
    keras.initializers.TruncatedNormal,
)
_ELEMENTWISE = (*_PLAIN_DRAWS, keras.initializers.VarianceScaling)
_ALIKE_IN_ANY_SHAPE = (*_PLAIN_DRAWS, keras.initializers.Zeros, keras.initializers.Ones)
_SIZE_WORTH_A_TRACE = 2**20
_SAMPLE_SIZE, _SAMPLE_ROWS = 4096, 256


def for_shard(initializer: Any, span: range, rows: int) -> Any:
    """An initializer for these rows alone, so that the whole table need not fit one machine."""
    if len(span) == rows:
        return initializer
    if isinstance(initializer, keras.initializers.Constant):
        is_whole_table = np.ndim(initializer.value) == 2 and len(initializer.value) == rows
        if is_whole_table:
            return keras.initializers.Constant(initializer.value[span.start : span.stop])
    if isinstance(getattr(initializer, "seed", None), int):
        # With one seed, which even an unseeded initializer keeps, all shards would be alike.
        initializer = copy.copy(initializer)
        initializer.seed = random.Random(f"{initializer.seed} {span.start}").getrandbits(30)
    return initializer


def redrawn(initializer: Any, shard: RowVariable, rows: tf.Tensor, occasion: str) -> tf.Tensor:
    """New initial values for some rows, which differ from one `occasion` to the next."""
    initializer = _seeded_for(initializer, occasion)
    if isinstance(initializer, _ALIKE_IN_ANY_SHAPE):
        return initializer((len(rows), shard.shape[1]), dtype=shard.dtype)
    return tf.gather(in_place(initializer)(tuple(shard.first_shape), dtype=shard.dtype), rows)


def is_alike_in_all_rows(initializer: Any) -> bool:
    return _is_scalar(initializer) or isinstance(initializer, (*_ELEMENTWISE, *_ALIKE_IN_ANY_SHAPE))


def sample_of(initializer: Any, shape: tuple[int, int], name: str) -> tf.Tensor:
    """Some values of a table of this shape: a few of its rows, or one column for all."""
    initializer = _seeded_for(initializer, name)
    if isinstance(initializer, _PLAIN_DRAWS):
        return initializer((_SAMPLE_SIZE, 1), dtype="float64")
    if _is_scalar(initializer) or isinstance(initializer, _ALIKE_IN_ANY_SHAPE):
        return initializer((1, 1), dtype="float64")
    whole = tf.convert_to_tensor(in_place(initializer)(shape, dtype="float32"))
    if is_alike_in_all_rows(initializer):
        return tf.identity(tf.reshape(whole, [-1, 1])[:_SAMPLE_SIZE])
    return tf.gather(whole, np.linspace(0, shape[0] - 1, min(shape[0], _SAMPLE_ROWS), dtype=int))


def _seeded_for(initializer: Any, occasion: str) -> Any:
    if not isinstance(getattr(initializer, "seed", None), int):
        return initializer
    # A seed that Keras made up differs between processes, and after loading.
    chosen, initializer = initializer.get_config().get("seed"), copy.copy(initializer)
    initializer.seed = random.Random(f"{chosen} {occasion}").getrandbits(30)
    return initializer


def _is_scalar(initializer: Any) -> bool:
    return isinstance(initializer, keras.initializers.Constant) and not np.ndim(initializer.value)


def in_place(initializer: Any) -> Any:
    """The same values. Eagerly, scaling and shifting them would take a copy of the table each."""
    is_scalar = _is_scalar(initializer)
    if not (is_scalar or isinstance(initializer, _ELEMENTWISE)):
        return initializer

    def initialize(shape: tuple[int, int], dtype: str) -> tf.Tensor:
        if math.prod(shape) < _SIZE_WORTH_A_TRACE or not tf.executing_eagerly():
            return initializer(shape, dtype=dtype)
        if is_scalar:
            return tf.fill(np.array(shape), tf.cast(initializer.value, dtype))
        if not isinstance(initializer.seed, int):
            return initializer(shape, dtype=dtype)

        def draw(words: tf.Tensor) -> tf.Tensor:
            (fed := copy.copy(initializer)).seed = _FedSeed(words)
            return fed(shape, dtype=dtype)

        words = tf.constant([initializer.seed, 0], tf.int64)
        return tf.function(draw, autograph=False).get_concrete_function(words)(words)

    return initialize


class _FedSeed(keras.random.SeedGenerator):
    """From a constant seed, TensorFlow would try to fold the table, which takes a copy too."""

    def __init__(self, words: tf.Tensor) -> None:
        self.words = words

    def next(self, ordered: bool = True) -> tf.Tensor:
        return self.words


def own_copy(given: Any) -> Any:
    """An unseeded initializer keeps the seed that it drew, which would make its tables alike."""
    initializer = keras.initializers.get(given)
    if initializer is given and isinstance(getattr(given, "seed", None), int):
        return type(given).from_config(given.get_config())
    return initializer
