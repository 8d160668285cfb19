"""A dynamic table's map as an export has it: one of TensorFlow's hash tables, in one op."""

import numpy as np
import tensorflow as tf

from tf_sparse_ops._src.row_variable import Array
from tf_sparse_ops._src.stock.hashing import hashed_slots
from tf_sparse_ops._src.stock.segments import replace
from tf_sparse_ops._src.tables.specs import SHARED_ROW_SEED, FeatureIds
from tf_sparse_ops._src.tensors import ensure_shape


class ServedMap:
    def __init__(self, ids: Array, rows: Array, shared_rows: Array) -> None:
        with tf.device("CPU:0"):
            self.rows = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
        self.rows.insert(ids, rows)
        self._shared_rows = np.asarray(shared_rows, np.int64)

    def find(self, f: FeatureIds) -> tf.Tensor:
        ids = tf.cast(f.ids, tf.int64)
        rows = self.rows.lookup(ids)
        if len(self._shared_rows) == 1:
            rows = replace(rows, rows < 0, self._shared_rows[0])
        elif len(self._shared_rows):
            flat = tf.reshape(ids, [-1])
            places = hashed_slots(flat, 1, len(self._shared_rows), "mix", SHARED_ROW_SEED)
            shared = tf.gather(self._shared_rows, tf.reshape(places, tf.shape(ids)))
            rows = tf.where(rows < 0, shared, rows)
        if f.padding_id is not None:
            rows = replace(rows, ids == f.padding_id, -1)
        return ensure_shape(rows, f.ids.shape) if rows.shape != f.ids.shape else rows
