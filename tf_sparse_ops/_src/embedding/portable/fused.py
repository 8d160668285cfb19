"""Plain bags for an export on a CPU, in few ops."""

import tensorflow as tf

from tf_sparse_ops._src.embedding.specs import Lookup
from tf_sparse_ops._src.stock.checks import with_shape
from tf_sparse_ops._src.stock.deferred import Checks
from tf_sparse_ops._src.stock.segments import weighted_by_segment
from tf_sparse_ops._src.tensors import is_half, widen

_REDUCE = {
    "single": tf.sparse.segment_sum,
    "sum": tf.sparse.segment_sum,
    "mean": tf.sparse.segment_mean,
    "sqrtn": tf.sparse.segment_sqrt_n,
}


class SafeLookup(Lookup):
    """Its int64 ids are rows or padding, its offsets are among its ids, and it has been checked."""

    __slots__ = ()


def suits(lookup: Lookup, rows: int | tf.Tensor) -> bool:
    """The stock max has other rules for NaN and for ties."""
    ranks = [each.shape.rank for each in (lookup.ids, *lookup.offsets, *lookup.padding_id)]
    is_plain = lookup.hash == "none" and isinstance(rows, int) and rows > 0
    is_single_by_offsets = lookup.combiner == "single" and bool(lookup.offsets)
    return (
        is_plain and lookup.combiner in _REDUCE and None not in ranks and not is_single_by_offsets
    )


def safe_ids(
    checks: Checks, ids: tf.Tensor, rows: int, padding: int | tf.Tensor | None
) -> tf.Tensor:
    ids, low, high = tf.cast(ids, tf.int64), 0, rows - 1
    known = None if padding is None else tf.get_static_value(padding)
    if known is not None and -1 <= known <= rows:
        low, high, padding = min(low, int(known)), max(high, int(known)), None
    safe = _clipped(ids, low, high)
    if padding is not None:
        safe = tf.where(tf.equal(ids, padding), ids, safe)
    checks.equal.add([safe], [ids])
    return safe


def safe_offsets(checks: Checks, offsets: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    offsets, zero = tf.cast(offsets, tf.int64), tf.zeros([1], tf.int64)
    bounds = tf.concat([offsets, tf.shape(ids, tf.int64)], axis=0)
    checks.at_most.add([zero, offsets, bounds[:1]], [bounds, zero])
    return _clipped(offsets, 0, tf.size(ids, tf.int64))


def safe_splits(checks: Checks, splits: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """Offsets that end with the number of ids."""
    splits, zero, end = tf.cast(splits, tf.int64), tf.zeros([1], tf.int64), tf.shape(ids, tf.int64)
    checks.at_most.add([zero, splits], [splits, end])
    checks.equal.add([splits[:1], splits[-1:]], [zero, end])
    return _clipped(splits, 0, tf.size(ids, tf.int64))


def _clipped(values: tf.Tensor, low: int, high: int | tf.Tensor) -> tf.Tensor:
    """`tf.clip_by_value` is two ops."""
    return tf.raw_ops.ClipByValue(t=values, clip_value_min=low, clip_value_max=high)


def made_safe(checks: Checks, lookup: Lookup, rows: int) -> SafeLookup:
    ids = safe_ids(checks, lookup.ids, rows, lookup.padding_id[0] if lookup.padding_id else None)
    offsets = [safe_offsets(checks, each, ids) for each in lookup.offsets]
    shape = tf.shape(ids, tf.int64)
    weights = [with_shape("per_id_weights", each, shape) for each in lookup.per_id_weights]
    return SafeLookup(*lookup._replace(ids=ids, offsets=offsets, per_id_weights=weights))


def pool_bags(lookup: SafeLookup, table: tf.Tensor) -> tf.Tensor:
    ids, weights, is_single = lookup.ids, lookup.per_id_weights, lookup.combiner == "single"
    if not (lookup.offsets or lookup.padding_id or weights):
        if is_single:
            return tf.gather(table, ids)
        # A gather prefetches and uses every thread, which the segment ops do not.
        if lookup.combiner == "sum" or (lookup.combiner == "mean" and ids.shape[-1]):
            reduce = tf.reduce_sum if lookup.combiner == "sum" else tf.reduce_mean
            return tf.cast(reduce(widen(tf.gather(table, ids)), axis=-2), table.dtype)

    rows, weights = _flat(ids), [_flat(each) for each in weights]
    if lookup.offsets:  # Ids with no bag at all would fail here, ahead of the check that says why.
        count = tf.size(rows) * tf.sign(tf.size(lookup.offsets[0]))
        rows, *weights = (each[:count] for each in (rows, *weights))
    bag_of, size = _bags(lookup, rows)
    if lookup.padding_id:
        kept = tf.squeeze(tf.where(tf.not_equal(rows, lookup.padding_id[0])), 1)
        rows, bag_of, *weights = (tf.gather(each, kept) for each in (rows, bag_of, *weights))
    if weights or is_half(table):
        vectors = widen(tf.gather(table, rows))
        factors = weights[0] if weights else None
        output = weighted_by_segment(vectors, factors, bag_of, size, lookup.combiner)
    else:
        reduce = _REDUCE[lookup.combiner]
        output = reduce(table, rows, bag_of, num_segments=size, sparse_gradient=True)

    static_shape = ids.shape if is_single else ids.shape[:-1]
    if lookup.offsets:
        static_shape = lookup.offsets[0].shape
    elif static_shape.rank != 1:
        shape = tf.shape(ids) if is_single else tf.shape(ids)[:-1]
        output = tf.reshape(output, tf.concat([shape, table.shape[1:]], axis=0))
    output.set_shape(static_shape.concatenate(table.shape[1:]))
    return tf.cast(output, table.dtype)


def _flat(values: tf.Tensor) -> tf.Tensor:
    return values if values.shape.rank == 1 else tf.reshape(values, [-1])


def _bags(lookup: SafeLookup, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The bag of each id, which never falls, and the number of bags."""
    if lookup.offsets:
        (offsets,) = lookup.offsets
        starts = tf.raw_ops.DenseBincount(
            input=offsets[1:], size=tf.size(rows, tf.int64), weights=tf.zeros([0], tf.int32)
        )
        return tf.cumsum(starts), tf.size(offsets)
    if lookup.combiner == "single":
        return tf.range(size := tf.size(rows)), size
    shape = tf.shape(lookup.ids)
    if lookup.ids.shape.rank != 2:
        shape = tf.stack([tf.reduce_prod(shape[:-1]), shape[-1]])
    size = shape[0]
    return _flat(tf.broadcast_to(tf.expand_dims(tf.range(size), 1), shape)), size
