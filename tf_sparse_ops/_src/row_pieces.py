"""How a table's rows lie in shards, and how to load those that were saved in other shards."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.variables import RestoredByAssigning


class Piece(RestoredByAssigning):
    """Stands for one shard of a file. What it is assigned goes to the shards that have its rows."""

    def __init__(self, shards: Sequence[keras.Variable], rows: range) -> None:
        self._shards, self._rows = shards, rows
        self.shape, self.dtype = (len(rows), *shards[0].shape[1:]), shards[0].dtype

    def assign(self, value: Any) -> None:
        for shard, own in zip(self._shards, spans_of(self._shards), strict=True):
            start, stop = max(own.start, self._rows.start), min(own.stop, self._rows.stop)
            if start < stop:
                values = value[start - self._rows.start : stop - self._rows.start]
                rows = tf.range(start - own.start, stop - own.start, dtype=tf.int64)
                shard.value.scatter_update(tf.IndexedSlices(tf.cast(values, self.dtype), rows))


def shard_spans(rows: int, count: int) -> list[range]:
    return [range(rows * shard // count, rows * (shard + 1) // count) for shard in range(count)]


def sizes_of(shards: Sequence[Any]) -> list[int]:
    return [shard.shape[0] for shard in shards]


def spans_of(shards: Sequence[Any]) -> list[range]:
    return _spans(sizes_of(shards))


def in_sizes(shards: Sequence[keras.Variable], sizes: Sequence[int]) -> list[Piece]:
    return [Piece(shards, rows) for rows in _spans(sizes)]


def as_saved(
    shards: Sequence[keras.Variable], shapes: Sequence[Sequence[int]]
) -> Sequence[keras.Variable | Piece] | None:
    """What to assign saved arrays of these shapes to, or None if they make up something else."""
    saved = [tuple(shape) for shape in shapes]
    if saved == [tuple(shard.shape) for shard in shards]:
        return shards
    own = tuple(shards[0].shape)
    if not all(own and shape and shape[1:] == own[1:] for shape in saved):
        return None
    sizes = [shape[0] for shape in saved]
    return in_sizes(shards, sizes) if sizes and sum(sizes) == sum(sizes_of(shards)) else None


def load(shards: Sequence[keras.Variable], arrays: Sequence[Any]) -> bool:
    """False, with nothing written, if the arrays do not fit."""
    if (targets := as_saved(shards, [array.shape for array in arrays])) is None:
        return False
    for target, array in zip(targets, arrays, strict=True):
        target.assign(array)
    return True


def _spans(sizes: Sequence[int]) -> list[range]:
    return [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]
