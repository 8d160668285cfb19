"""Plain bags for an export on a CPU, in few ops, which check the ids and offsets themselves."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.stock.checks import with_shape
from tf_sparse_ops._src.stock.segments import weighted_by_segment
from tf_sparse_ops._src.tables.specs import Lookup
from tf_sparse_ops._src.tensors import is_half, widen

_REDUCE = {
    "single": tf.sparse.segment_sum,
    "sum": tf.sparse.segment_sum,
    "mean": tf.sparse.segment_mean,
    "sqrtn": tf.sparse.segment_sqrt_n,
}


class SplitLookup(Lookup):
    """Its offsets are row splits, so they end with the number of ids."""

    __slots__ = ()


class MappedLookup(Lookup):
    """A list of rows that an export's map gave, or -1. They need no check, on any device."""

    __slots__ = ()


class _Entries(NamedTuple):
    """Lists of the ids that are no padding."""

    rows: tf.Tensor
    bags: tf.Tensor
    weights: tf.Tensor | None


def suits(lookup: Lookup, rows: int | tf.Tensor | None, may_grow: bool) -> bool:
    """The stock max has other rules for NaN and for ties."""
    ranks = [each.shape.rank for each in (lookup.ids, *lookup.offsets, *lookup.padding_id)]
    is_plain = (
        target.current().form is target.Form.FUSED
        and lookup.hash == "none"
        and (rows > 0 if isinstance(rows, int) else may_grow)
    )
    is_single_by_offsets = lookup.combiner == "single" and bool(lookup.offsets)
    return (
        is_plain and lookup.combiner in _REDUCE and None not in ranks and not is_single_by_offsets
    )


def pool_bags(
    lookup: Lookup, table: tf.Tensor, unpack: Callable[[tf.Tensor], tf.Tensor] | None = None
) -> tf.Tensor:
    """`unpack` turns a matrix of a packed table's rows into their values."""
    ids, combiner = lookup.ids, lookup.combiner
    if not (lookup.offsets or lookup.padding_id or lookup.per_id_weights or unpack):
        if combiner == "single":
            return tf.gather(table, ids)
        # A gather prefetches and uses every thread, which the segment ops do not.
        if combiner == "sum" or (combiner == "mean" and ids.shape[-1]):
            reduce = tf.reduce_sum if combiner == "sum" else tf.reduce_mean
            return tf.cast(reduce(widen(tf.gather(table, ids)), axis=-2), table.dtype)

    shape, static_shape = _shape_of_bags(lookup)
    size = shape[0] if static_shape.rank == 1 else tf.reduce_prod(shape)
    rows, bags, weights = _entries(lookup, size)
    if weights is not None or unpack or is_half(table):
        vectors = (unpack or widen)(tf.gather(table, rows))
        output = weighted_by_segment(vectors, weights, bags, size, combiner)
        width = vectors.shape[1:]
    else:
        output = _REDUCE[combiner](table, rows, bags, num_segments=size, sparse_gradient=True)
        width = table.shape[1:]
    if static_shape.rank != 1:
        output = tf.reshape(output, tf.concat([shape, tf.shape(output)[1:]], axis=0))
    output.set_shape(static_shape.concatenate(width))
    return output if unpack else tf.cast(output, table.dtype)


def _shape_of_bags(lookup: Lookup) -> tuple[tf.Tensor, tf.TensorShape]:
    if isinstance(lookup, SplitLookup):
        (splits,) = lookup.offsets
        return tf.shape(splits) - 1, splits[:-1].shape
    if lookup.offsets:
        return tf.shape(lookup.offsets[0]), lookup.offsets[0].shape
    ids = lookup.ids
    if lookup.combiner == "single":
        return tf.shape(ids), ids.shape
    return tf.shape(ids)[:-1], ids.shape[:-1]


def _entries(lookup: Lookup, size: tf.Tensor) -> _Entries:
    given = [lookup.ids]
    for weights in lookup.per_id_weights:
        given.append(with_shape("per_id_weights", weights, tf.shape(lookup.ids, tf.int64)))
    if lookup.offsets:
        bags = _bags(lookup)
    else:
        given = [_as_row_per_bag(each, lookup.combiner, size) for each in given]
        bags = tf.broadcast_to(tf.range(size)[:, None], tf.shape(given[0]))
    if lookup.padding_id:
        kept = tf.where(tf.not_equal(tf.cast(given[0], tf.int64), lookup.padding_id[0]))
        given = [tf.gather_nd(each, kept) for each in given]
        bags = tf.gather_nd(bags, kept) if lookup.offsets else kept[:, 0]
    rows, *weights = map(_flat, given)
    return _Entries(rows, _flat(bags), weights[0] if weights else None)


def _as_row_per_bag(values: tf.Tensor, combiner: str, size: tf.Tensor) -> tf.Tensor:
    if combiner == "single":
        return tf.reshape(values, [-1, 1])
    return values if values.shape.rank == 2 else tf.reshape(values, [size, tf.shape(values)[-1]])


def _flat(values: tf.Tensor) -> tf.Tensor:
    return values if values.shape.rank == 1 else tf.reshape(values, [-1])


def _bags(lookup: Lookup) -> tf.Tensor:
    """The bag of each id. The op refuses splits that do not rise from 0 to the number of ids."""
    splits = tf.cast(lookup.offsets[0], tf.int64)
    if not isinstance(lookup, SplitLookup):
        splits = tf.concat([splits, tf.shape(lookup.ids, tf.int64)], axis=0)
    cells, _, _ = tf.raw_ops.RaggedTensorToSparse(
        rt_nested_splits=[splits], rt_dense_values=lookup.ids, name="row_splits"
    )
    return cells[:, 0]
