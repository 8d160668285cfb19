"""The part of a collection's call that turns the ids of its dynamic tables into rows."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import is_tape_recording
from tf_sparse_ops._src.tables import id_map
from tf_sparse_ops._src.tables.features import Results, checks_of, lookup_features
from tf_sparse_ops._src.tables.specs import FeatureIds, Features, renumbered
from tf_sparse_ops._src.tables.storage import admission
from tf_sparse_ops._src.tables.storage.table import StoredTable
from tf_sparse_ops._src.target import on_the_host

_NOT_TOLD_TO_TRAIN = (
    "A dynamic table was called under a gradient tape without `training=True`, so it would admit "
    "no id, and learn nothing of new ones. Give a subclassed model's `call` a `training` argument, "
    "which `fit` then sets. In a loop of your own, pass `training=True`. For gradients of a "
    "trained model, pass `training=False`."
)


def look_up_here(
    call: Features,
    tables: Mapping[str, StoredTable],
    read: Sequence[str],
    training: bool | None,
    dtype: tf.DType,
) -> Results:
    mapped = with_rows(call, tables, read, training)
    # An update of an export adds rows before it adds their ids, so the rows must be read later.
    found = [f.ids for f in mapped.features if tables[read[f.table]].served_map]
    with tf.control_dependencies(found):
        return lookup_features(mapped, [tables[name].rows.reader() for name in read], dtype)


def with_rows(
    call: Features, tables: Mapping[str, StoredTable], read: Sequence[str], training: bool | None
) -> Features:
    """`read` names the tables of the call."""
    if not any(table.is_dynamic for table in tables.values()):
        return call
    lenient = [
        spec._replace(ids="index_or_skip", grows=False) if tables[name].is_dynamic else spec
        for name, spec in zip(read, call.tables, strict=True)
    ]
    changes = training and any(table.is_dynamic and table.trains for table in tables.values())
    # The maps are on the host, and need not wait for a GPU to finish the last step.
    with on_the_host():
        checks = checks_of(call._replace(tables=lenient)) if changes else []
    with tf.control_dependencies(checks):
        rows = rows_of(call.features, tables, read, training)
    return with_places(call, rows)


def rows_of(
    features: Sequence[FeatureIds],
    tables: Mapping[str, StoredTable],
    read: Sequence[str],
    training: bool | None,
) -> dict[str, tf.Tensor]:
    """For each feature of a dynamic table. Tables that are not read count a training call too."""
    dynamic = {name: table for name, table in tables.items() if table.is_dynamic}
    if not training and is_tape_recording():
        trainable = (t.map for name, t in dynamic.items() if name in read and t.trains)
        if any(training is None or each.is_untouched() for each in trainable):
            raise ValueError(_NOT_TOLD_TO_TRAIN)
    place_of = {name: place for place, name in enumerate(read)}
    rows: dict[str, tf.Tensor] = {}
    batches: dict[tuple[bool, str], list[str]] = {}
    for name, table in dynamic.items():
        admits = bool(training) and table.trains
        if table.served_map is not None:
            own = (f for f in features if f.table == place_of.get(name))
            rows |= {f.name: table.served_map.find(f) for f in own}
        elif admits or name in place_of:
            batches.setdefault((admits, table.map.state().owners.device), []).append(name)
    for (admits, _), names in batches.items():
        own_features = renumbered(features, [place_of.get(name, -1) for name in names])
        if admits:
            admitting = [dynamic[name].admitting() for name in names]
            found = admission.admit(admitting, own_features, dynamic[names[0]].workers)
        else:
            found = id_map.find([dynamic[name].map.state() for name in names], own_features)
        rows |= {f.name: each for f, each in zip(own_features, found, strict=True)}
    return rows


def with_places(call: Features, rows: Mapping[str, tf.Tensor]) -> Features:
    """These features then have row numbers, of which -1 is padding or an id that has no row."""
    features, tables = list(call.features), list(call.tables)
    for number, f in enumerate(features):
        if f.name in rows and f.keep_places:
            features[number] = f._replace(
                ids=tf.where(f.is_no_padding(), rows[f.name], -2), padding_id=-2
            )
            tables[f.table] = tables[f.table]._replace(ids="index_or_skip")
        elif f.name in rows:
            features[number] = f._replace(ids=rows[f.name], padding_id=-1)
    return call._replace(features=features, tables=tables)
