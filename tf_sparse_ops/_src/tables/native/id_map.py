"""The raw ops behind dynamic tables."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import declare_read_only
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.tables.specs import FeatureIds, IdMap


def find_ids(maps: Sequence[IdMap], features: Sequence[FeatureIds]) -> list[tf.Tensor]:
    """For each feature, the row of each id, or -1."""
    return list(raw_ops.tso_find_ids(**_arguments(maps, features)))


def admit_ids(
    maps: Sequence[IdMap], features: Sequence[FeatureIds], *, is_training: bool
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Also, for each map, whether this is the first call that it had no room for."""
    rows, newly_refuse = raw_ops.tso_admit_ids(
        clocks=[each.clock.handle for each in maps],
        counters=[each.counters.handle for each in maps if each.counters is not None],
        admit_after=[each.admit_after for each in maps],
        is_training=is_training,
        **_arguments(maps, features),
    )
    return rows, newly_refuse


def evict_ids(id_map: IdMap, unseen_for: int) -> tf.Tensor:
    """The rows that were freed, in order."""
    handles = id_map.owners.handle, id_map.slots.handle, id_map.clock.handle
    return raw_ops.tso_evict_ids(*handles, unseen_for)


def _arguments(maps: Sequence[IdMap], features: Sequence[FeatureIds]) -> dict[str, Any]:
    return {
        "owners": [each.owners.handle for each in maps],
        "index": [each.slots.handle for each in maps],
        "shared_rows": [each.shared_rows for each in maps],
        "ids": [f.ids for f in features],
        "num_features": len(features),
        "map_of": [f.table for f in features],
        "padding_ids": [f.padding_id or 0 for f in features],
        "padded": [f.padding_id is not None for f in features],
    }


tf.no_gradient("Tso>FindIds")
tf.no_gradient("Tso>AdmitIds")
tf.no_gradient("Tso>EvictIds")
declare_read_only("Tso>FindIds")
