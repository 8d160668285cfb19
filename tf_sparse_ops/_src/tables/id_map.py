"""From the ids of dynamic tables to their rows."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.tables.native import id_map as native
from tf_sparse_ops._src.tables.portable import id_map as portable
from tf_sparse_ops._src.tables.specs import Admitted, FeatureIds, IdMap, Plan
from tf_sparse_ops._src.target import choose

cannot_grow_message = portable.cannot_grow_message


def find(maps: Sequence[IdMap], features: Sequence[FeatureIds]) -> list[tf.Tensor]:
    """For each feature, the table's row of each id, or -1."""
    return choose(native.find_ids, portable.find_ids)(maps, features) if features else []


def admit(
    maps: Sequence[IdMap], features: Sequence[FeatureIds], plan: Plan, *, is_training: bool
) -> Admitted:
    return choose(native.admit_ids, portable.admit_ids)(maps, features, plan, is_training)


def as_feature(ids: tf.Tensor) -> FeatureIds:
    return FeatureIds("ids", 0, ids, None, None, "single", 0, None)


def own_rows(id_map: IdMap, ids: tf.Tensor) -> tf.Tensor:
    """The map's own numbers, with no shared row."""
    return find([id_map._replace(shared_rows=0)], [as_feature(ids)])[0]


def free_rows(id_map: IdMap, rows: tf.Tensor) -> None:
    choose(native.free_rows, portable.free_rows)(id_map, rows)
