"""The raw ops behind dynamic tables."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import declare_read_only
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.tables.specs import Admitted, FeatureIds, IdMap, Plan


def find_ids(maps: Sequence[IdMap], features: Sequence[FeatureIds]) -> list[tf.Tensor]:
    return list(raw_ops.tso_find_ids(**_arguments(maps, features)))


def plan_ids(
    maps: Sequence[IdMap], features: Sequence[FeatureIds], *, is_exact: bool
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For each map, the capacity that it needs, the ids that it has, and those that are new."""
    capacities, sizes, new_ids = raw_ops.tso_plan_ids(
        names=[each.name for each in maps],
        max_rows=[each.max_rows for each in maps],
        is_exact=is_exact,
        **_waiting_arguments(maps, features),
    )
    return capacities, sizes, new_ids


def admit_ids(
    maps: Sequence[IdMap], features: Sequence[FeatureIds], plan: Plan, is_training: bool
) -> Admitted:
    rows, _, fresh = raw_ops.tso_admit_ids(
        plan=[tf.convert_to_tensor(each, tf.int64) for each in plan],
        is_training=is_training,
        num_fresh=len(maps),
        **_waiting_arguments(maps, features),
    )
    return Admitted(list(rows), list(fresh))


def grow_rows(variables: Sequence[tf.Variable], sizes: tf.Tensor, offsets: Sequence[int]) -> Any:
    handles = [each.handle for each in variables]
    return raw_ops.tso_grow_rows(handles, sizes, T=variables[0].dtype, offsets=offsets)


def free_rows(id_map: IdMap, rows: tf.Tensor) -> None:
    raw_ops.tso_free_rows(id_map.owners.handle, id_map.slots.handle, id_map.clock.handle, rows)


def index_of(owners: tf.Tensor) -> tf.Tensor:
    return raw_ops.tso_index_of_ids(owners)


def _arguments(maps: Sequence[IdMap], features: Sequence[FeatureIds]) -> dict[str, Any]:
    return {
        "owners": [each.owners.handle for each in maps],
        "index": [each.slots.handle for each in maps],
        "shared_rows": [each.shared_rows for each in maps],
        "first_shared": [each.first_shared for each in maps],
        "ids": [f.ids for f in features],
        "num_features": len(features),
        "map_of": [f.table for f in features],
        "padding_ids": [f.padding_id or 0 for f in features],
        "padded": [f.padding_id is not None for f in features],
    }


def _waiting_arguments(maps: Sequence[IdMap], features: Sequence[FeatureIds]) -> dict[str, Any]:
    are_repeated = any(f.repeats is not None for f in features)
    return _arguments(maps, features) | {
        "clocks": [each.clock.handle for each in maps],
        "counters": [each.counters.handle for each in maps if each.counters is not None],
        "admit_after": [each.admit_after for each in maps],
        "replaces": [each.replaces for each in maps],
        "repeats": [
            tf.ones_like(f.ids, tf.int64) if f.repeats is None else f.repeats
            for f in (features if are_repeated else ())
        ],
    }


for _op in "FindIds", "PlanIds", "AdmitIds":
    tf.no_gradient(f"Tso>{_op}")
declare_read_only("Tso>FindIds")
