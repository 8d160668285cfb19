"""Bags in two stages: fetch each id's vector, and pool those as a plain table."""

import tensorflow as tf

from tf_sparse_ops._src.stock.segments import numbers, replace
from tf_sparse_ops._src.tables.native import bags as native
from tf_sparse_ops._src.tables.portable import bags as portable
from tf_sparse_ops._src.tables.portable.pools import Layout, Reader
from tf_sparse_ops._src.tables.specs import Lookup
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import ensure_shape, num_rows


def pool_fetched(lookup: Lookup, shape: tf.Tensor, read: Reader) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and `max_indices`, for a table of this shape."""
    layout = Layout.of(shape, lookup.dim, lookup.hash)
    slots = _slots(lookup, layout)
    vectors = layout.vectors(read, slots)
    places = replace(numbers(num_rows(slots)), tf.reduce_any(slots < 0, axis=1), -1)
    places = tf.reshape(places, tf.shape(lookup.ids, tf.int64))
    places.set_shape(lookup.ids.shape)
    over_vectors = lookup._replace(
        ids=places, padding_id=[tf.constant(-1, tf.int64)], hash="none", seed=0
    )
    pool_bags = choose(native.pool_bags, portable.pool_bags)
    output, max_indices = pool_bags(over_vectors, vectors, vectors.dtype)
    if lookup.combiner == "max":
        values, positions = layout.winning_values(read, slots, max_indices // layout.dim)
        output = ensure_shape(tf.reshape(values, tf.shape(output)), output.shape)
        max_indices = ensure_shape(positions, max_indices.shape)
    return output, max_indices


def _slots(lookup: Lookup, layout: Layout) -> tf.Tensor:
    if lookup.hash == "none" or not isinstance(layout.block, int):
        return portable.slots_of(lookup, layout)
    # In a pool with one column, a block's position is its row.
    blocks = lookup._replace(ids=tf.reshape(lookup.ids, [-1]), dim=layout.blocks_per_id())
    positions = choose(native.hashed_positions, portable.hashed_positions)
    return positions(blocks, tf.convert_to_tensor([layout.rows], tf.int64))
