"""Keeps the optimizers of a table in step with rows that are written outside a step."""

from collections.abc import Iterable, Sequence

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.optimizers import StagedOptimizer, trained_by
from tf_sparse_ops._src.optim.optimizers.table_state import Slot, innermost, row_slots
from tf_sparse_ops._src.table_records import Shard


def slots_in(optimizers: Iterable[keras.Optimizer], table: keras.Variable) -> list[Slot]:
    parts = {part for optimizer in optimizers for part in innermost(optimizer)}
    for part in parts:
        if isinstance(part, StagedOptimizer) and isinstance(table, Shard):
            part._follow_tables(
                [w for w in trained_by(part) if getattr(w, "table", 0) is table.table]
            )
    return [slot for part in parts for slot in row_slots(part, table)]


def restart_rows(slots: Sequence[Slot], fresh: tf.IndexedSlices) -> None:
    """Gives these rows the state that they would have if `fresh` were their initial value."""
    for slot, start in slots:
        shape = [len(fresh.indices), *slot.shape[1:]]
        values = fresh.values if start is None else tf.constant(start, slot.dtype, shape)
        _write(slot, values, fresh.indices)


def restart_averages(slots: Sequence[Slot], fresh: tf.IndexedSlices) -> None:
    """A moving average would bring the rows' old values back."""
    restart_rows([(slot, start) for slot, start in slots if start is None], fresh)


def _write(slot: keras.Variable, values: tf.Tensor, rows: tf.Tensor) -> None:
    slot.value.scatter_update(tf.IndexedSlices(tf.cast(values, slot.dtype), rows))
