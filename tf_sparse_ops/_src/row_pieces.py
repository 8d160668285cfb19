"""How a table's rows lie in shards, and how to load those that were saved in other shards."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src.compat.variables import RestoredByAssigning
from tf_sparse_ops._src.row_variable import RowVariable, grows, logical_shape


class Piece(RestoredByAssigning):
    """Stands for one shard of a file. What it is assigned goes to the shards that have its rows."""

    def __init__(self, shards: Sequence[keras.Variable], rows: range, is_last: bool) -> None:
        self._shards, self._first_row, self._is_last = shards, rows.start, is_last
        self.shape, self.dtype = (len(rows), *shards[0].shape[1:]), shards[0].dtype

    def assign(self, value: Any) -> None:
        first, end, last = self._first_row, self._first_row + len(value), self._shards[-1]
        if isinstance(last, RowVariable) and last.spread:
            last.spread.take_rows(last, first, value)
            return
        if self._is_last and grows(last):  # Only the last shard of a table grows.
            last.resize(end - first_rows_of(self._shards)[-1])
        for shard, own in zip(self._shards, own_spans(self._shards), strict=True):
            start, stop = max(own.start, first), min(own.stop, end)
            if start < stop:
                values = tf.cast(value[start - first : stop - first], self.dtype)
                rows = np.arange(start, stop) - own.start
                shard.value.scatter_update(tf.IndexedSlices(values, tf.constant(rows)))


def shard_spans(rows: int, count: int) -> list[range]:
    return [range(rows * shard // count, rows * (shard + 1) // count) for shard in range(count)]


def sizes_of(shards: Sequence[Any]) -> list[int]:
    return [shard.shape[0] for shard in shards]


def first_rows_of(shards: Sequence[Any]) -> list[int]:
    return [0, *itertools.accumulate(sizes_of(shards[:-1]))]


def own_spans(shards: Sequence[Any]) -> list[range]:
    """Of the rows that this process has."""
    return _spans(
        [each.own_rows() if isinstance(each, RowVariable) else each.shape[0] for each in shards]
    )


def in_sizes(shards: Sequence[keras.Variable], sizes: Sequence[int]) -> list[Piece]:
    spans = _spans(sizes)
    return [Piece(shards, rows, rows is spans[-1]) for rows in spans]


def are_alike(shards: Sequence[Any], sizes: Sequence[int]) -> bool:
    """Whether shards of these sizes can be assigned to them one by one."""
    *own, last = (logical_shape(each)[0] for each in shards)
    return own == list(sizes[:-1]) and (
        sizes[-1] == last or (sizes[-1] > last and grows(shards[-1]))
    )


def as_saved(
    shards: Sequence[keras.Variable], shapes: Sequence[Sequence[int]]
) -> Sequence[keras.Variable | Piece] | None:
    """What to assign saved arrays of these shapes to, or None if they make up something else."""
    saved, own = [list(shape) for shape in shapes], list(map(logical_shape, shards))
    if saved == own:
        return shards
    if not (saved and all(own[0] and shape and shape[1:] == own[0][1:] for shape in saved)):
        return None
    sizes, rows = [shape[0] for shape in saved], sum(shape[0] for shape in own)
    if are_alike(shards, sizes):
        return shards
    fits = sum(sizes) == rows or (sum(sizes) > rows and grows(shards[-1]))
    return in_sizes(shards, sizes) if fits else None


def load(shards: Sequence[keras.Variable], arrays: Sequence[Any]) -> bool:
    """False, with nothing written, if the arrays do not fit."""
    if (targets := as_saved(shards, [array.shape for array in arrays])) is None:
        return False
    for target, array in zip(targets, arrays, strict=True):
        target.assign(array)
    return True


def _spans(sizes: Sequence[int]) -> list[range]:
    return [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]
