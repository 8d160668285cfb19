"""Bags over a table in row shards: fetch each id's vector, and pool those as a plain table."""

from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src.compat import int64_shape
from tf_sparse_ops._src.dispatch import choose
from tf_sparse_ops._src.embedding.native import lookup as native
from tf_sparse_ops._src.embedding.native import shards as native_shards
from tf_sparse_ops._src.embedding.portable import lookup as portable
from tf_sparse_ops._src.embedding.portable import shards as portable_shards
from tf_sparse_ops._src.embedding.portable.pools import Layout
from tf_sparse_ops._src.embedding.specs import Lookup
from tf_sparse_ops._src.stock.segments import numbers, replace
from tf_sparse_ops._src.tensors import ensure_shape, num_rows


class Shards(NamedTuple):
    sources: list[tf.Tensor]
    """Tensors, or the handles of variables, which draw the ops that read them to their devices."""
    dtype: tf.DType

    def pool_bags(self, lookup: Lookup, shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The output and `max_indices`, for a whole table of this shape."""
        layout = Layout.of(shape, lookup.dim, lookup.hash)
        slots = _slots(lookup, layout)
        vectors = layout.vectors(self._read, slots)
        places = replace(numbers(num_rows(slots)), tf.reduce_any(slots < 0, axis=1), -1)
        places = tf.reshape(places, tf.shape(lookup.ids, tf.int64))
        places.set_shape(lookup.ids.shape)
        over_vectors = lookup._replace(
            ids=places, padding_id=[tf.constant(-1, tf.int64)], hash="none", seed=0
        )
        pool_bags = choose(native.pool_bags, portable.pool_bags)
        output, max_indices = pool_bags(over_vectors, vectors, vectors.dtype)
        if lookup.combiner == "max":
            values, positions = layout.winning_values(self._read, slots, max_indices // layout.dim)
            output = ensure_shape(tf.reshape(values, tf.shape(output)), output.shape)
            max_indices = ensure_shape(positions, max_indices.shape)
        return tf.cast(output, self.dtype), max_indices

    def _read(self, rows: tf.Tensor) -> tf.Tensor:
        sizes = tf.stack([int64_shape(source)[0] for source in self.sources])
        read = choose(native_shards.read_shards, portable_shards.read_shards)
        return read(self.sources, self.dtype, sizes, rows)


def _slots(lookup: Lookup, layout: Layout) -> tf.Tensor:
    if lookup.hash == "none" or not isinstance(layout.block, int):
        return portable.slots_of(lookup, layout)
    # In a pool with one column, a block's position is its row.
    blocks = lookup._replace(ids=tf.reshape(lookup.ids, [-1]), dim=layout.blocks_per_id())
    positions = choose(native.hashed_positions, portable.hashed_positions)
    return positions(blocks, tf.convert_to_tensor([layout.rows], tf.int64))
