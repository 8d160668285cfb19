"""A table's variables follow its map. In this form no map grows, and none replaces a row."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.optim.specs import FRESH_VALUE_SEED, Renewal
from tf_sparse_ops._src.stock.hashing import hashed_slots
from tf_sparse_ops._src.stock.segments import numbers, replace


def grow_slots(slots: Sequence[tuple[tf.Variable, tf.Variable, float]]) -> None:
    """For a table that has grown since the last step, in a call of the kernels."""
    for variable, slot, start in slots:
        missing = tf.shape(variable)[0] - tf.shape(slot)[0]
        rows = tf.fill([tf.maximum(missing, 0), *slot.shape[1:]], tf.constant(start, slot.dtype))
        slot.assign(tf.concat([slot[: tf.shape(variable)[0]], rows], axis=0))


def renew_rows(renewals: Sequence[Renewal]) -> None:
    """XLA needs fixed shapes, so a row that is not the variable's multiplies by 1 and adds 0."""
    for variable, first_row, fresh, sample in renewals:
        rows, width = fresh[:, 0] - first_row, variable.shape[1:].num_elements()
        is_other = (rows < 0) | (rows >= tf.shape(variable, tf.int64)[0])
        draws = hashed_slots(fresh[:, 1], width, sample.shape[0], "mix", FRESH_VALUE_SEED)
        places = draws * sample.shape[1] + numbers(width) % sample.shape[1]
        values = replace(tf.gather(tf.reshape(sample, [-1]), places), is_other[:, None], 0)
        kept = tf.broadcast_to(tf.cast(is_other[:, None], variable.dtype), tf.shape(values))
        kept, values = (tf.reshape(each, [-1, *variable.shape[1:]]) for each in (kept, values))
        variable.scatter_mul(tf.IndexedSlices(kept, rows := replace(rows, is_other, 0)))
        variable.scatter_add(tf.IndexedSlices(values, rows))
