"""The hashes of cc/core/hashing.h."""

import tensorflow as tf

from tf_sparse_ops._src.stock.segments import numbers
from tf_sparse_ops._src.stock.words import GOLDEN_RATIO, fold, high_half, low_half, scramble, word
from tf_sparse_ops._src.tensors import Size


def seed_key(seed: int) -> int:
    """What "mix" adds to `id * GOLDEN_RATIO` before it scrambles that."""
    z = (seed + GOLDEN_RATIO) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def hashed_slots(ids: tf.Tensor, blocks: Size, rows: Size, hash: str, seed: int) -> tf.Tensor:
    """`[len(ids), blocks]`: the pool row that holds each block of each int64 id."""
    i, j, rows = word(ids)[:, None], word(numbers(blocks)), word(rows)
    if hash == "linear":
        total = i * word(9824516537) + j * word(57857966300227) + word(104729)
        return tf.cast(total % word(117130198221199) % rows, tf.int64)
    z = scramble(i * word(GOLDEN_RATIO) + word(seed_key(seed)))
    x = low_half(z + j * tf.bitwise.bitwise_or(high_half(z), word(1)))
    x = low_half(fold(x, 16) * word(0x85EBCA6B))
    x = low_half(fold(x, 13) * word(0xC2B2AE35))
    return tf.cast(high_half(x * rows + high_half(high_half(z) * rows)), tf.int64)
