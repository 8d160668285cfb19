"""Bags over a table in row shards: fetch each id's vector, and pool those as a plain table."""

from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._forms import is_portable
from tf_sparse_ops._tensors import ensure_shape, num_rows, widen
from tf_sparse_ops._tf_internals import int64_shape
from tf_sparse_ops.ops.hashed_bag_lookup import Lookup
from tf_sparse_ops.portable_ops.hashed_bag import slots_of
from tf_sparse_ops.portable_ops.pools import Layout, read_rows
from tf_sparse_ops.portable_ops.segments import numbers, replace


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
        over_vectors = lookup._replace(ids=places, padding_id=[_none()], hash="none", seed=0)
        output, max_indices = over_vectors.pool_bags(vectors, vectors.dtype)
        if lookup.combiner == "max":
            values, positions = layout.winning_values(self._read, slots, max_indices // layout.dim)
            output = ensure_shape(tf.reshape(values, tf.shape(output)), output.shape)
            max_indices = ensure_shape(positions, max_indices.shape)
        return tf.cast(output, self.dtype), max_indices

    def _read(self, rows: tf.Tensor) -> tf.Tensor:
        sizes = tf.stack([int64_shape(source)[0] for source in self.sources])
        starts, ends = tf.cumsum(sizes, exclusive=True), tf.cumsum(sizes)
        if is_portable():
            return sum(
                read_rows(source, self.dtype, _within(rows, starts[i], ends[i]))
                for i, source in enumerate(self.sources)
            )
        # Each distinct row travels once, and so does its gradient. Part 0 is padding.
        distinct, distinct_of = tf.unique(rows)
        part_of = tf.searchsorted(starts, distinct, side="right")
        padding, *parts = tf.dynamic_partition(distinct, part_of, len(self.sources) + 1)
        fetched = [
            widen(_take(source, self.dtype, part - starts[i]))
            for i, (source, part) in enumerate(zip(self.sources, parts, strict=True))
        ]
        order = tf.dynamic_partition(tf.range(tf.size(distinct)), part_of, len(parts) + 1)
        places = tf.math.invert_permutation(tf.concat(order, axis=0)) - tf.size(padding)
        return _take(tf.concat(fetched, axis=0), fetched[0].dtype, tf.gather(places, distinct_of))


def _slots(lookup: Lookup, layout: Layout) -> tf.Tensor:
    if lookup.hash == "none" or is_portable() or not isinstance(layout.block, int):
        return slots_of(lookup, layout)
    # In a pool with one column, a block's position is its row.
    blocks = lookup._replace(ids=tf.reshape(lookup.ids, [-1]), dim=layout.blocks_per_id())
    return blocks.positions(tf.convert_to_tensor([layout.rows], tf.int64))


def _none() -> tf.Tensor:
    return tf.constant(-1, tf.int64)


def _take(table: tf.Tensor, dtype: tf.DType, rows: tf.Tensor) -> tf.Tensor:
    """`tf.gather`, with zeros for -1 and a gradient that is summed the same way on every run."""
    return Lookup(rows, [_none()], [], [], "single", 0, "none", 0).pool_bags(table, dtype)[0]


def _within(rows: tf.Tensor, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    return replace(rows - start, (rows < start) | (rows >= end), -1)
