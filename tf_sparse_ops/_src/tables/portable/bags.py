"""Hashed and plain bags: read a vector for each id, then reduce those by bag."""

from functools import partial
from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src.compat.variables import shape_of
from tf_sparse_ops._src.limits import MAX_TABLE_ROWS
from tf_sparse_ops._src.stock.checks import (
    as_list,
    checked_index,
    require,
    require_each,
    with_shape,
)
from tf_sparse_ops._src.stock.hashing import hashed_slots
from tf_sparse_ops._src.stock.segments import (
    counts,
    extremes,
    numbers,
    reduced,
    replace,
    take,
    weighted_by_segment,
)
from tf_sparse_ops._src.tables.portable import fused
from tf_sparse_ops._src.tables.portable.pools import Layout, gathered, read_rows, whole_pool
from tf_sparse_ops._src.tables.specs import Lookup
from tf_sparse_ops._src.tensors import Size, ensure_shape, num_rows


class _Bags(NamedTuple):
    of_id: tf.Tensor
    size: Size
    shape: tf.Tensor
    static_shape: tf.TensorShape


def pool_bags(lookup: Lookup, pool: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and `max_indices`."""
    if isinstance(lookup, fused.MappedLookup):
        rows = gathered(pool, dtype, tf.maximum(lookup.ids, 0))
        rows = replace(rows, tf.expand_dims(lookup.ids < 0, 1), 0)
        return rows, tf.zeros([0, lookup.dim], tf.int64)
    layout = Layout.of(shape_of(pool), lookup.dim, lookup.hash)
    if fused.suits(lookup, layout.rows, may_grow=pool.dtype == tf.resource and lookup.dim > 0):
        return fused.pool_bags(lookup, whole_pool(pool, dtype)), tf.zeros([0, layout.dim], tf.int64)
    bags, read = _bags(lookup), partial(read_rows, pool, dtype)
    slots = slots_of(lookup, layout)
    slots = replace(slots, bags.of_id[:, None] < 0, -1)
    bag_of = replace(bags.of_id, tf.reduce_any(slots < 0, axis=1), -1)
    vectors = layout.vectors(read, slots)
    if lookup.combiner == "max":
        winners = _first_largest(vectors, bag_of, bags.size)
        output, max_indices = layout.winning_values(read, slots, winners)
    else:
        output = _combined(lookup, vectors, bag_of, bags.size)
        max_indices = tf.zeros([0, layout.dim], tf.int64)
    output = tf.reshape(tf.cast(output, dtype), tf.concat([bags.shape, [layout.dim]], axis=0))
    width = [lookup.dim or tf.get_static_value(layout.dim)]
    if lookup.combiner == "max":
        max_indices.set_shape([bags.static_shape.num_elements(), *width])
    return ensure_shape(output, bags.static_shape.concatenate(width)), max_indices


def bag_sizes(lookup: Lookup) -> tuple[tf.Tensor, tf.Tensor]:
    """`offset2bag` and `bag_size`."""
    bags = _bags(lookup)
    sizes = counts(replace(bags.of_id, _is_padding(lookup), -1), bags.size)
    return bags.of_id, tf.ensure_shape(sizes, [bags.static_shape.num_elements()])


def hashed_positions(lookup: Lookup, pool_shape: tf.Tensor) -> tf.Tensor:
    layout = Layout.of(pool_shape, lookup.dim, lookup.hash)
    slots = tf.gather(slots_of(lookup, layout), numbers(lookup.dim) // layout.block, axis=1)
    shape = tf.concat([tf.shape(lookup.ids, tf.int64), [lookup.dim]], axis=0)
    positions = tf.reshape(layout.positions(slots), shape)
    return ensure_shape(positions, lookup.ids.shape.concatenate([lookup.dim]))


def slots_of(lookup: Lookup, layout: Layout) -> tf.Tensor:
    """`[ids, blocks]`: the pool row that holds each block of each id."""
    ids, padding = _flat_ids(lookup), _is_padding(lookup)
    if lookup.hash == "none":
        return checked_index("ids", ids, layout.rows, ignored=padding)[:, None]
    fits = (layout.rows > 0) & (layout.rows <= MAX_TABLE_ROWS) & (layout.block > 0)
    with require(fits, f"`weights` must not be empty, or have over {MAX_TABLE_ROWS} rows"):
        slots = hashed_slots(ids, layout.blocks_per_id(), layout.rows, lookup.hash, lookup.seed)
    return replace(slots, padding[:, None], -1)


def _flat_ids(lookup: Lookup) -> tf.Tensor:
    return tf.cast(tf.reshape(lookup.ids, [-1]), tf.int64)


def _is_padding(lookup: Lookup) -> tf.Tensor:
    ids = _flat_ids(lookup)
    if not lookup.padding_id:
        return tf.zeros_like(ids, tf.bool)
    return ids == with_shape("padding_id", lookup.padding_id[0], [])


def _bags(lookup: Lookup) -> _Bags:
    if lookup.offsets:
        offsets = tf.cast(as_list("offsets", lookup.offsets[0]), tf.int64)
        num_ids = num_rows(as_list("ids", lookup.ids))
        of_id = _bag_of_each_id(offsets, num_ids, single=lookup.combiner == "single")
        return _Bags(of_id, num_rows(offsets), tf.shape(offsets, tf.int64), offsets.shape)
    positions, shape = numbers(num_rows(_flat_ids(lookup))), tf.shape(lookup.ids, tf.int64)
    if lookup.combiner == "single":
        return _Bags(positions, num_rows(positions), shape, lookup.ids.shape)
    of_id = positions // tf.maximum(shape[-1], 1)
    return _Bags(of_id, tf.reduce_prod(shape[:-1]), shape[:-1], lookup.ids.shape[:-1])


def _bag_of_each_id(offsets: tf.Tensor, num_ids: Size, *, single: bool) -> tf.Tensor:
    """An id before the first offset is in no bag. If the offsets fall, then no id is in one."""
    bounds = tf.concat([offsets, [num_ids]], axis=0)
    rises = (offsets >= tf.pad(offsets, [[1, 0]])[:-1]) & (offsets <= num_ids)
    fine = rises & ((numbers(num_rows(offsets)) > 0) | (offsets == 0))
    rule = "breaks the rule that offsets start at 0, never fall, and do not pass {num_ids}"
    if single:
        fine &= bounds[1:] == offsets + 1
        rule += '; with combiner "single", each bag must hold exactly one id'
    with (
        require_each(fine, "offsets", offsets, rule, num_ids=num_ids),
        require(bounds[0] == 0, "`offsets` must start at 0, or else some `ids` belong to no bag"),
    ):
        starts = counts(tf.where(tf.reduce_all(rises), offsets, -1), num_ids + 1)
        return tf.cumsum(starts)[:-1] - 1


def _combined(lookup: Lookup, vectors: tf.Tensor, bag_of: tf.Tensor, size: Size) -> tf.Tensor:
    weights = None
    if lookup.per_id_weights:
        (given,) = lookup.per_id_weights
        given = with_shape("per_id_weights", given, tf.shape(lookup.ids, tf.int64))
        weights = replace(tf.reshape(given, [-1]), bag_of < 0, 0)
    return weighted_by_segment(vectors, weights, bag_of, size, lookup.combiner)


def _first_largest(vectors: tf.Tensor, bag_of: tf.Tensor, size: Size) -> tf.Tensor:
    """`[bags, dim]`: the number of the id that wins each column."""
    num_ids = num_rows(bag_of)
    largest = take(extremes(vectors, bag_of, size, "max"), bag_of)
    wins = tf.math.is_nan(vectors) | (vectors == largest)
    candidates = tf.where(wins, numbers(num_ids)[:, None], num_ids)
    first = reduced(tf.math.unsorted_segment_min, candidates, bag_of, size)
    return tf.where(first < num_ids, first, -1)
