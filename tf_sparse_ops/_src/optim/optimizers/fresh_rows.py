"""Keeps the optimizers of a table in step with rows that are written outside a step."""

from collections.abc import Iterable, Iterator

import keras
import tensorflow as tf

from tf_sparse_ops._src.optim.optimizers.table_state import innermost, slots_of


def restart_rows(
    optimizers: Iterable[keras.Optimizer], table: keras.Variable, fresh: tf.IndexedSlices
) -> None:
    """Gives these rows the state that they would have if `fresh` were their initial value."""
    for part, slot in _row_slots(optimizers, table):
        if _starts_as_the_weight(part, slot):
            _write(slot, fresh.values, fresh.indices)
        else:
            shape = [len(fresh.indices), *slot.shape[1:]]
            _write(slot, tf.constant(_start_of(part, slot), slot.dtype, shape), fresh.indices)


def restart_averages(
    optimizers: Iterable[keras.Optimizer], table: keras.Variable, fresh: tf.IndexedSlices
) -> None:
    """A moving average would bring the rows' old values back."""
    for part, slot in _row_slots(optimizers, table):
        if _starts_as_the_weight(part, slot):
            _write(slot, fresh.values, fresh.indices)


def _row_slots(
    optimizers: Iterable[keras.Optimizer], table: keras.Variable
) -> Iterator[tuple[keras.Optimizer, keras.Variable]]:
    for part in {part for optimizer in optimizers for part in innermost(optimizer)}:
        yield from ((part, s) for s in slots_of(part, table) if s.shape[:1] == table.shape[:1])


def _write(slot: keras.Variable, values: tf.Tensor, rows: tf.Tensor) -> None:
    slot.value.scatter_update(tf.IndexedSlices(tf.cast(values, slot.dtype), rows))


def _starts_as_the_weight(optimizer: keras.Optimizer, slot: keras.Variable) -> bool:
    is_schedule_free = isinstance(optimizer, keras.optimizers.ScheduleFreeAdamW)
    return bool(slot.name.endswith(("_average", *["_momentum"] * is_schedule_free)))


def _start_of(optimizer: keras.Optimizer, slot: keras.Variable) -> float:
    sums_squares = slot.name.endswith(("_accumulator", "_row_sums"))
    if not sums_squares or slot.name.endswith("_gradient_accumulator"):
        return 0.0
    return float(getattr(optimizer, "initial_accumulator_value", 0.0))
