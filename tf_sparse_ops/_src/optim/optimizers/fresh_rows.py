"""Makes an optimizer forget some rows of a table, whether it is ours, Keras's or a wrapper."""

from collections.abc import Iterator

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat import keras_slots, trained_by, variable_id
from tf_sparse_ops._src.optim.optimizers.sparse import SparseOptimizer
from tf_sparse_ops._src.optim.optimizers.split import Split


def restart_rows(
    optimizer: keras.Optimizer, table: keras.Variable, fresh: tf.IndexedSlices
) -> None:
    """Gives these rows the state that they would have if `fresh` were their initial value."""
    for part in _parts(optimizer):
        for slot in _slots(part, table):
            if slot.shape[:1] != table.shape[:1]:
                continue
            if _starts_as_the_weight(part, slot):
                values = fresh.values
            else:
                shape = [len(fresh.indices), *slot.shape[1:]]
                values = tf.constant(_start_of(part, slot), slot.dtype, shape)
            slot.value.scatter_update(tf.IndexedSlices(tf.cast(values, slot.dtype), fresh.indices))


def _parts(optimizer: keras.Optimizer) -> Iterator[keras.Optimizer]:
    if isinstance(optimizer, Split):
        inner = [optimizer.tables, optimizer.dense]
    elif isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        inner = [optimizer.inner_optimizer]
    elif isinstance(optimizer, keras.optimizers.MultiOptimizer):
        inner = optimizer.optimizers
    else:
        inner = []
        yield optimizer
    for each in inner:
        yield from _parts(each)


def _slots(optimizer: keras.Optimizer, table: keras.Variable) -> list[keras.Variable]:
    if isinstance(optimizer, SparseOptimizer):
        return optimizer._slots_of(table)
    trained = [variable_id(each) for each in trained_by(optimizer)]
    if variable_id(table) not in trained:
        return []
    return keras_slots(optimizer, trained.index(variable_id(table)))


def _starts_as_the_weight(optimizer: keras.Optimizer, slot: keras.Variable) -> bool:
    is_schedule_free = isinstance(optimizer, keras.optimizers.ScheduleFreeAdamW)
    return bool(slot.name.endswith(("_average", *["_momentum"] * is_schedule_free)))


def _start_of(optimizer: keras.Optimizer, slot: keras.Variable) -> float:
    sums_squares = slot.name.endswith(("_accumulator", "_row_sums"))
    if not sums_squares or slot.name.endswith("_gradient_accumulator"):
        return 0.0
    return float(getattr(optimizer, "initial_accumulator_value", 0.0))
