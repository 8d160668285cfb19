"""A training call on dynamic tables: they grow, their maps admit ids, and those get fresh rows."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.compat.variables import copies_of
from tf_sparse_ops._src.optim.fresh_rows import grouped, renew_rows
from tf_sparse_ops._src.optim.specs import Renewal
from tf_sparse_ops._src.row_pieces import first_rows_of
from tf_sparse_ops._src.row_variable import RowVariable
from tf_sparse_ops._src.tables import id_map
from tf_sparse_ops._src.tables.native import id_map as native
from tf_sparse_ops._src.tables.specs import FeatureIds, IdMap, Plan
from tf_sparse_ops._src.tables.storage.id_map import StoredMap
from tf_sparse_ops._src.workers import Workers


class Admitting(NamedTuple):
    map: StoredMap
    shards: Sequence[RowVariable]


def admit(
    tables: Sequence[Admitting], features: Sequence[FeatureIds], workers: Workers | None
) -> list[tf.Tensor]:
    """For each feature, the row of each id, or -1. The maps lie on one device."""
    maps = [each.map.state() for each in tables]
    context = tf.distribute.get_replica_context()
    if workers or context is None or context.num_replicas_in_sync == 1:
        return _admit(tables, maps, features, workers, is_training=True)

    # A process has one map, and gives it the ids of every replica in one call.
    def admit_once(strategy: tf.distribute.Strategy, entries: tf.Tensor) -> None:
        numbers, ids = tf.unstack(strategy.experimental_local_results(entries)[0], 2, axis=1)
        _, *lists = tf.dynamic_partition(ids, tf.cast(numbers, tf.int32), len(features) + 1)
        of_all = [f._replace(ids=ids) for f, ids in zip(features, lists, strict=True)]
        _admit(tables, maps, of_all, None, is_training=True)

    context.merge_call(admit_once, (context.all_gather(_numbered(features), axis=0),))
    return id_map.find(maps, features)


def admit_at_once(table: Admitting, ids: tf.Tensor) -> tf.Tensor:
    """Outside training: no count, no tick of the clock, and no row replaced."""
    state = table.map.state()._replace(counters=None, admit_after=1, replaces=False)
    return _admit([table], [state], [id_map.as_feature(ids)], None, is_training=False)[0]


def _admit(
    tables: Sequence[Admitting],
    maps: Sequence[IdMap],
    features: Sequence[FeatureIds],
    workers: Workers | None,
    *,
    is_training: bool,
) -> list[tf.Tensor]:
    plan, grown = Plan([0] * len(maps), [each.max_rows for each in maps]), []
    if any(each.map.size.is_live for each in tables) and target.current().has_kernels:
        is_limited = workers is not None and any(each.map.config.max_rows for each in tables)
        capacities, sizes, new_ids = native.plan_ids(maps, features, is_exact=is_limited)
        plan = plan._replace(capacities=capacities)
        if workers and is_limited:
            plan = plan._replace(limits=_own_limits(workers, plan.limits, sizes, new_ids))
        grown = _grow(tables, capacities)
    # If there is no memory to grow, no id has got a row.
    with tf.control_dependencies(grown):
        admitted = id_map.admit(maps, features, plan, is_training=is_training)
    renew_rows(
        Renewal(shard.value, first_row, fresh, each.map.sample(shard.dtype))
        for each, fresh in zip(tables, admitted.fresh, strict=True)
        for shard, first_row in zip(each.shards, first_rows_of(each.shards), strict=True)
        if each.map.size.is_live and tf.as_dtype(shard.dtype).is_floating
    )
    return admitted.rows


def _grow(tables: Sequence[Admitting], capacities: tf.Tensor) -> list[tf.Operation]:
    lasts = (
        (copy, place, each.map.size.shared_rows - first_rows_of(each.shards)[-1])
        for place, each in enumerate(tables)
        for copy in (copies_of(each.shards[-1].value) if each.shards[-1].grows else ())
    )
    grown = []
    for alike in grouped(lasts, lambda each: (each[0].device, each[0].dtype)):
        variables, places, offsets = zip(*alike, strict=True)
        sizes = capacities
        if list(places) != list(range(len(tables))):
            with tf.device(capacities.device or tables[0].map.state().clock.device):
                sizes = tf.gather(capacities, places)
        grown.append(native.grow_rows(variables, sizes, offsets))
    return [op for op in grown if op is not None]


def _own_limits(
    workers: Workers, max_rows: Sequence[int], sizes: tf.Tensor, new_ids: tf.Tensor
) -> tf.Tensor:
    """The workers share a table's free rows, in proportion to the new ids that each has."""
    with tf.device(workers.host):
        all_sizes, all_new = tf.unstack(workers.stacked(tf.stack([sizes, new_ids])), 2, axis=1)
        wanted = tf.reduce_sum(all_new, axis=0)
        given = tf.clip_by_value(max_rows - tf.reduce_sum(all_sizes, axis=0), 0, wanted)
        before = tf.reduce_sum(all_new[: workers.index], axis=0)
        begin, end = (
            so_far * given // tf.maximum(wanted, 1) for so_far in (before, before + new_ids)
        )
        return sizes + end - begin


def _numbered(features: Sequence[FeatureIds]) -> tf.Tensor:
    """Each id beside its feature's number from 1. TensorFlow crashes in exchanging no rows."""
    entries = [tf.zeros([1, 2], tf.int64)]
    for number, f in enumerate(features, 1):
        ids = tf.cast(tf.reshape(f.ids, [-1, 1]), tf.int64)
        entries.append(tf.pad(ids, [[0, 0], [1, 0]], constant_values=number))
    return tf.concat(entries, axis=0)
