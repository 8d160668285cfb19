"""Each feature of a collection as a plain bag."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.stock.checks import literal, require, require_each
from tf_sparse_ops._src.stock.hashing import hashed_slots
from tf_sparse_ops._src.stock.segments import numbers, replace, take
from tf_sparse_ops._src.tables.portable import fused
from tf_sparse_ops._src.tables.specs import FeatureIds, Features, Lookup, TableSpec, plain_lookup
from tf_sparse_ops._src.tensors import ensure_shape, num_rows


def feature_rows(call: Features) -> list[Lookup]:
    return [_lookup_of(f, call) for f in call.features]


def _lookup_of(f: FeatureIds, call: Features) -> Lookup:
    table = call.tables[f.table]
    is_list = f.row_splits is None and f.ids.shape.rank == 1 and not f.max_length
    is_mapped = table.grows and table.shards == 1 and not table.bits
    if target.current().is_saved and is_mapped and is_list and f.weights is None:
        return fused.MappedLookup(*plain_lookup(f.ids, None, None, "single", table.dim))
    return (_fused if _can_fuse(f, call) else _checked)(f, call)


def check_features(call: Features) -> list[tf.Tensor]:
    takes_any_id = all(table.ids == "index_or_skip" for table in call.tables)
    if target.current().form is target.Form.FUSED and call.concat and takes_any_id:
        # The lookups and the concat see to the rest.
        return [tf.constant(True)]
    return [_checked(f, call).ids for f in call.features]


def _checked(f: FeatureIds, call: Features) -> Lookup:
    table = call.tables[f.table]
    with ExitStack() as checks:
        for check in _checks(f, call):
            checks.enter_context(check)
        rows = _rows(f, table)
    return _as_bags(f, rows, table.dim)


def _can_fuse(f: FeatureIds, call: Features) -> bool:
    """Whether the bag's own ops would read, and so check, all of the feature."""
    ignores_splits = f.combiner == "single" and f.row_splits is not None
    is_general = f.max_length or f.combiner == "max" or call.tables[f.table].shards > 1
    return target.current().form is target.Form.FUSED and not (is_general or ignores_splits)


def _fused(f: FeatureIds, call: Features) -> Lookup:
    table = call.tables[f.table]
    with _weights_fit(f):
        weights = None if f.weights is None else tf.identity(f.weights)
    if table.ids == "index":
        rows, padding = f.ids, f.padding_id
    else:
        rows = _rows(f, table)
        padding = None if table.ids == "hash" and f.padding_id is None else -1
    f = f._replace(weights=weights)
    if f.row_splits is None and weights is None and rows.shape.rank == 1:  # Nothing is pooled.
        f = f._replace(combiner="single")
    padding_id = [] if padding is None else [tf.constant(padding, tf.int64)]
    lookup = _as_bags(f, rows, table.dim)._replace(padding_id=padding_id)
    if f.row_splits is None:
        return lookup
    return fused.SplitLookup(*lookup._replace(offsets=[f.row_splits]))


def _batch_size_rule(f: FeatureIds, first: FeatureIds) -> str:
    return (
        f"`concat` needs one batch size, but feature '{literal(f.name)}' has {{own}} examples "
        f"and feature '{literal(first.name)}' has {{first}}"
    )


def _weights_fit(f: FeatureIds) -> AbstractContextManager[None]:
    if f.weights is None:
        return nullcontext()
    wanted, given = tf.shape(f.ids), tf.shape(f.weights)
    message = "`per_id_weights` must have shape {wanted}, but has shape {given}" + _where(f)
    return require(tf.reduce_all(wanted == given), message, wanted=wanted, given=given)


def _where(f: FeatureIds) -> str:
    return literal(f", in feature '{f.name}'")


def _checks(f: FeatureIds, call: Features) -> Iterator[AbstractContextManager[None]]:
    if call.concat:
        own, first = f.examples(), call.features[0].examples()
        yield require(own == first, _batch_size_rule(f, call.features[0]), own=own, first=first)
    yield _weights_fit(f)
    if f.row_splits is not None:
        splits, size = tf.cast(f.row_splits, tf.int64), tf.size(f.ids, tf.int64)
        lowest = tf.maximum(tf.pad(splits, [[1, 0]])[:-1], tf.pad([size], [[f.examples(), 0]]))
        highest = tf.where(numbers(num_rows(splits)) == 0, tf.zeros_like(size), size)
        rule = "breaks the rule that splits rise from 0 to {size}" + _where(f)
        yield require_each(
            (splits >= lowest) & (splits <= highest), "row_splits", splits, rule, size=size
        )


def _rows(f: FeatureIds, table: TableSpec) -> tf.Tensor:
    ids = tf.cast(f.ids, tf.int64)
    is_padding = tf.zeros_like(ids, tf.bool) if f.padding_id is None else ids == f.padding_id
    if table.ids == "hash":
        slots = hashed_slots(tf.reshape(ids, [-1]), 1, table.rows, "mix", table.seed % 2**64)
        return replace(ensure_shape(tf.reshape(slots, tf.shape(ids)), ids.shape), is_padding, -1)
    if table.grows:  # Its ids come from its map.
        return replace(ids, ids < 0, -1)
    is_row = (ids >= 0) & (ids < table.rows)
    if table.ids == "index_or_skip":
        return replace(ids, is_padding | ~is_row, -1)
    name = "ids" if f.row_splits is None else "ids.values"
    with require_each(is_row | is_padding, name, ids, f"is not in [0, {table.rows})" + _where(f)):
        return replace(ids, is_padding | ~is_row, -1)


def _as_bags(f: FeatureIds, rows: tf.Tensor, dim: int) -> Lookup:
    weights, offsets = f.weights, None
    if f.max_length:
        kept = last_positions(f, f.is_no_padding() if f.keep_places else rows >= 0)
        rows = take(tf.reshape(rows, [-1]) + 1, kept) - 1
        weights = None if weights is None else take(tf.reshape(weights, [-1]), kept)
    elif f.combiner != "single" and f.row_splits is not None:
        offsets = f.row_splits[:-1]
    elif f.combiner != "single" and rows.shape.rank == 1:
        rows, weights = rows[:, None], None if weights is None else weights[:, None]
    return plain_lookup(rows, offsets, weights, f.combiner, dim)


def last_positions(f: FeatureIds, takes_place: tf.Tensor) -> tf.Tensor:
    """`[examples, max_length]`: where each kept id lies among all, and then -1."""
    if f.row_splits is None:
        shape = tf.shape(f.ids, tf.int64)
        splits = numbers(num_rows(f.ids) + 1) * tf.reduce_prod(shape[1:])
    else:
        splits = f.row_splits
    before = tf.cumsum(tf.pad(tf.cast(tf.reshape(takes_place, [-1]), tf.int64), [[1, 0]]))
    bounds = tf.gather(before, splits)
    ends = bounds[1:, None]
    ranks = tf.maximum(bounds[:-1, None], ends - f.max_length) + numbers(f.max_length)
    positions = tf.searchsorted(before, tf.reshape(ranks, [-1]), side="right") - 1
    return replace(tf.reshape(tf.cast(positions, tf.int64), tf.shape(ranks)), ranks >= ends, -1)
