"""Looks many features up, with one kernel call for the tables of each type and device."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.compat.variables import local_copy, watched_handle
from tf_sparse_ops._src.stock.segments import as_matrix
from tf_sparse_ops._src.tables.native import bags as native_bags
from tf_sparse_ops._src.tables.native import features as native
from tf_sparse_ops._src.tables.portable import features as portable
from tf_sparse_ops._src.tables.specs import FeatureIds, Features, Lookup, Reader
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import ensure_shape


class Results(NamedTuple):
    vectors: list[tf.Tensor]
    """One for each feature, or with `concat` one for all."""
    masks: list[tf.Tensor]
    """One for each feature of combiner "single", or with `concat` none."""


def lookup_features(call: Features, tables: Sequence[Reader], dtype: tf.DType) -> Results:
    places_of: dict[Hashable, list[int]] = {}
    packed_maxima = {f.table for f in call.features if f.combiner == "max" and call.tables[0].bits}
    for place, table in enumerate(tables):
        kind = None if place in packed_maxima else _kind(table)
        places_of.setdefault(kind, []).append(place)
    if len(places_of) == 1 and None not in places_of:
        return _together(call, tables, dtype)

    vectors: dict[str, tf.Tensor] = {}
    masks: dict[str, tf.Tensor] = {}
    for kind, places in places_of.items():
        part, look_up = call.of_tables(places), _one_by_one if kind is None else _together
        found = look_up(part, [tables[place] for place in places], dtype)
        vectors |= dict(zip((f.name for f in part.features), found.vectors, strict=True))
        unpooled = (f.name for f in part.features if f.combiner == "single")
        masks |= dict(zip(unpooled, found.masks, strict=True))
    in_order = [vectors[f.name] for f in call.features]
    if not call.concat:
        return Results(in_order, [masks[f.name] for f in call.features if f.name in masks])
    with tf.control_dependencies(checks_of(_batch_sizes_of(call))):
        return Results([tf.concat([as_matrix(each) for each in in_order], axis=1)], [])


def placeholder_results(call: Features, dtype: tf.DType) -> Results:
    """For a trace that is made for its shapes alone, when the tables may not exist yet."""
    call = call._replace(tables=[table._replace(grows=False) for table in call.tables])
    handles = [tf.compat.v1.placeholder(tf.resource, [])] * sum(t.shards for t in call.tables)
    return Results(*native.lookup_features(call, handles, dtype, dtype))


def checks_of(call: Features) -> list[tf.Tensor | tf.Operation]:
    """What must not happen if the call will fail waits for these."""
    return choose(native.check_features, portable.check_features)(call)


def _batch_sizes_of(call: Features) -> Features:
    return call._replace(
        tables=[table._replace(ids="index_or_skip", grows=False) for table in call.tables]
    )


def _kind(table: Reader) -> Hashable:
    """What the tables of one call share, or None for one that the kernel cannot read."""
    variables = table.variables_in_place()
    return (local_copy(variables[0]).device, variables[0].dtype) if variables else None


def _together(call: Features, tables: Sequence[Reader], dtype: tf.DType) -> Results:
    handles = [watched_handle(each) for table in tables for each in table.variables_in_place()]
    table_dtype = tables[0].dtype
    sums_alike = (table_dtype == tf.float64) == (dtype == tf.float64)
    vectors, masks = native.lookup_features(
        call, handles, table_dtype, dtype if sums_alike else table_dtype
    )
    return Results(vectors if sums_alike else [tf.cast(each, dtype) for each in vectors], masks)


def _one_by_one(call: Features, tables: Sequence[Reader], dtype: tf.DType) -> Results:
    if target.current().has_kernels and any(spec.grows for spec in call.tables):
        with tf.control_dependencies([f.ids for f in call.features]):
            call = call._replace(sizes=tf.stack([table.shape()[0] for table in tables]))
    results, lookups = Results([], []), choose(native.feature_rows, portable.feature_rows)(call)
    for f, lookup in zip(call.features, lookups, strict=True):
        # An error from a stock op names its node, and so the feature.
        with tf.name_scope("feature_" + re.sub(r"[^A-Za-z0-9]", "_", f.name)):
            vectors, _ = tables[f.table].pool_bags(lookup)
        shape, static_shape = f.bag_shape(), f.static_bag_shape()
        if vectors.shape.rank != static_shape.rank + 1:
            vectors = tf.reshape(vectors, tf.concat([shape, [lookup.dim]], axis=0))
        vectors.set_shape(static_shape.concatenate([lookup.dim]))
        results.vectors.append(tf.cast(vectors, dtype))
        if f.combiner == "single":
            mask = tf.reshape(_is_filled(f, lookup), shape)
            results.masks.append(ensure_shape(mask, static_shape))
    return results


def _is_filled(f: FeatureIds, lookup: Lookup) -> tf.Tensor:
    """For each bag of combiner "single"."""
    if f.keep_places:
        return portable.last_positions(f, f.is_no_padding()) >= 0
    if lookup.offsets:
        return native_bags.bag_sizes(lookup)[1] > 0
    return tf.cast(lookup.ids, tf.int64) != (lookup.padding_id[0] if lookup.padding_id else -1)
