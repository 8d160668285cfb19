"""From the ids of dynamic tables to their rows, alike on every replica."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tf_sparse_ops._src.tables.native import id_map as native
from tf_sparse_ops._src.tables.portable import id_map as portable
from tf_sparse_ops._src.tables.specs import FeatureIds, IdMap
from tf_sparse_ops._src.target import choose


def find(maps: Sequence[IdMap], features: Sequence[FeatureIds]) -> list[tf.Tensor]:
    """For each feature, the row of each id, or -1."""
    return choose(native.find_ids, portable.find_ids)(maps, features) if features else []


def find_or_admit(
    maps: Sequence[IdMap], features: Sequence[FeatureIds], report: Callable[[tf.Tensor], None]
) -> list[tf.Tensor]:
    """A training call. `report` is told which maps have refused an id for the first time."""
    admit_ids = choose(native.admit_ids, portable.admit_ids)

    def admit(features: Sequence[FeatureIds]) -> list[tf.Tensor]:
        rows, newly_refuse = admit_ids(maps, features, is_training=True)
        report(newly_refuse)
        return list(rows)

    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return admit(features)

    # A process has one map, and gives it the ids of every replica in one call.
    def admit_once(strategy: tf.distribute.Strategy, entries: tf.Tensor) -> None:
        numbers, ids = tf.unstack(strategy.experimental_local_results(entries)[0], 2, axis=1)
        _, *lists = tf.dynamic_partition(ids, tf.cast(numbers, tf.int32), len(features) + 1)
        admit([f._replace(ids=ids) for f, ids in zip(features, lists, strict=True)])

    context.merge_call(admit_once, (context.all_gather(_numbered(features), axis=0),))
    return find(maps, features)


def _numbered(features: Sequence[FeatureIds]) -> tf.Tensor:
    """Each id beside its feature's number from 1. TensorFlow crashes in exchanging no rows."""
    entries = [tf.zeros([1, 2], tf.int64)]
    for number, f in enumerate(features, 1):
        ids = tf.cast(tf.reshape(f.ids, [-1, 1]), tf.int64)
        entries.append(tf.pad(ids, [[0, 0], [1, 0]], constant_values=number))
    return tf.concat(entries, axis=0)


def own_rows(id_map: IdMap, ids: tf.Tensor, *, admit: bool = False) -> tf.Tensor:
    """Outside training: no count, no shared row and no tick of the clock."""
    maps = [id_map._replace(counters=None, admit_after=1, shared_rows=0)]
    features = [FeatureIds("ids", 0, ids, None, None, "single", 0, None)]
    if not admit:
        return find(maps, features)[0]
    return choose(native.admit_ids, portable.admit_ids)(maps, features, is_training=False)[0][0]


def evict(id_map: IdMap, unseen_for: int) -> tf.Tensor:
    """The rows that were freed, in order."""
    return choose(native.evict_ids, portable.evict_ids)(id_map, unseen_for)
