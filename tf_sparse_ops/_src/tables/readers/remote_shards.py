"""Bags over a table in row shards that no one kernel can read."""

from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src.compat.variables import shape_of
from tf_sparse_ops._src.tables.native import shards as native_shards
from tf_sparse_ops._src.tables.portable import shards as portable_shards
from tf_sparse_ops._src.tables.readers.fetched import pool_fetched
from tf_sparse_ops._src.tables.specs import Lookup
from tf_sparse_ops._src.target import choose


class Shards(NamedTuple):
    sources: list[tf.Tensor]
    """Tensors, or the handles of variables, which draw the ops that read them to their devices."""
    dtype: tf.DType

    def pool_bags(self, lookup: Lookup, shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The output and `max_indices`, for a whole table of this shape."""
        output, max_indices = pool_fetched(lookup, shape, self._read)
        return tf.cast(output, self.dtype), max_indices

    def _read(self, rows: tf.Tensor) -> tf.Tensor:
        sizes = tf.stack([shape_of(source)[0] for source in self.sources])
        read = choose(native_shards.read_shards, portable_shards.read_shards)
        return read(self.sources, self.dtype, sizes, rows)
