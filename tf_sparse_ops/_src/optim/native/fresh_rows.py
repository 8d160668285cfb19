"""The raw ops with which a table's variables follow its map."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.optim.specs import Renewal
from tf_sparse_ops._src.table_records import LiveMap


def take_fresh_rows(maps: Sequence[LiveMap]) -> list[tf.Tensor]:
    states = [each.state() for each in maps]
    fresh = raw_ops.tso_take_fresh_rows(
        [each.owners.handle for each in states],
        [each.clock.handle for each in states],
        shared_rows=[each.shared_rows for each in states],
        first_shared=[each.first_shared for each in states],
    )
    return list(fresh)


def grow_slots(slots: Sequence[tuple[tf.Variable, tf.Variable, float]]) -> None:
    """Each comes as its table's variable, itself and its start. They share a device and types."""
    variables = {id(variable): variable for variable, _, _ in slots}
    places = {key: place for place, key in enumerate(variables)}
    raw_ops.tso_grow_slots(
        [each.handle for each in variables.values()],
        [slot.handle for _, slot, _ in slots],
        T=slots[0][0].dtype,
        Tslots=slots[0][1].dtype,
        var_of=[places[id(variable)] for variable, _, _ in slots],
        starts=[start for _, _, start in slots],
    )


def renew_rows(renewals: Sequence[Renewal]) -> None:
    """They share a device and a type."""
    variables, first_rows, fresh, samples = map(list, zip(*renewals, strict=True))
    raw_ops.tso_renew_rows([each.handle for each in variables], fresh, samples, first_rows)


tf.no_gradient("Tso>TakeFreshRows")
