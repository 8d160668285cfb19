"""Keeps the optimizers of a table in step with rows that are written outside a step."""

from collections.abc import Iterable, Iterator

import keras
import tensorflow as tf

from tf_sparse_ops._src.optim.optimizers.table_state import innermost, row_slots


def restart_rows(
    optimizers: Iterable[keras.Optimizer], table: keras.Variable, fresh: tf.IndexedSlices
) -> None:
    """Gives these rows the state that they would have if `fresh` were their initial value."""
    for slot, start in _slots(optimizers, table):
        shape = [len(fresh.indices), *slot.shape[1:]]
        values = fresh.values if start is None else tf.constant(start, slot.dtype, shape)
        _write(slot, values, fresh.indices)


def restart_averages(
    optimizers: Iterable[keras.Optimizer], table: keras.Variable, fresh: tf.IndexedSlices
) -> None:
    """A moving average would bring the rows' old values back."""
    for slot, start in _slots(optimizers, table):
        if start is None:
            _write(slot, fresh.values, fresh.indices)


def _slots(
    optimizers: Iterable[keras.Optimizer], table: keras.Variable
) -> Iterator[tuple[keras.Variable, float | None]]:
    for part in {part for optimizer in optimizers for part in innermost(optimizer)}:
        yield from row_slots(part, table)


def _write(slot: keras.Variable, values: tf.Tensor, rows: tf.Tensor) -> None:
    slot.value.scatter_update(tf.IndexedSlices(tf.cast(values, slot.dtype), rows))
