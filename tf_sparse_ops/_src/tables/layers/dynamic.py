"""The part of a collection's call that turns the ids of its dynamic tables into rows."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from functools import partial

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.compat.tracing import is_tape_recording
from tf_sparse_ops._src.tables import id_map
from tf_sparse_ops._src.tables.features import checks_of
from tf_sparse_ops._src.tables.specs import FeatureIds, Features, renumbered
from tf_sparse_ops._src.tables.storage.id_map import StoredMap
from tf_sparse_ops._src.tables.storage.table import StoredTable

_NOT_TOLD_TO_TRAIN = (
    "A dynamic table was called under a gradient tape without `training=True`, so it would admit "
    "no id, and learn nothing of new ones. Give a subclassed model's `call` a `training` argument, "
    "which `fit` then sets. In a loop of your own, pass `training=True`. For gradients of a "
    "trained model, pass `training=False`."
)


def with_rows(
    call: Features, tables: Mapping[str, StoredTable], read: Sequence[str], training: bool | None
) -> Features:
    """`read` names the tables of the call. The others count a training call too."""
    dynamic = {name: table for name, table in tables.items() if table.is_dynamic}
    if not dynamic:
        return call
    if not training and is_tape_recording():
        trainable = (t.map for name, t in dynamic.items() if name in read and t.trains)
        if any(training is None or each.is_untouched() for each in trainable):
            raise ValueError(_NOT_TOLD_TO_TRAIN)
    place_of = {name: place for place, name in enumerate(read)}
    batches: dict[tuple[bool, str], list[StoredMap]] = {}
    for name, table in dynamic.items():
        admits = bool(training) and table.trains
        if admits or name in place_of:
            batches.setdefault((admits, table.map.state().owners.device), []).append(table.map)
    lenient = [
        spec._replace(ids="index_or_skip") if name in dynamic else spec
        for name, spec in zip(read, call.tables, strict=True)
    ]
    changes = any(admits for admits, _ in batches)
    checks = checks_of(call._replace(tables=lenient)) if changes else []

    rows: dict[str, tf.Tensor] = {}
    for (admits, _), maps in batches.items():
        states = [each.state() for each in maps]
        features = renumbered(call.features, [place_of.get(each.table_name, -1) for each in maps])
        with tf.control_dependencies(checks):
            if admits:
                report = partial(_report_full, list(map(_full_message, maps)))
                found = id_map.find_or_admit(states, features, report)
            else:
                found = id_map.find(states, features)
        rows |= {f.name: each for f, each in zip(features, found, strict=True)}
    features = [_with_rows(f, rows[f.name]) if f.name in rows else f for f in call.features]
    keeps_places = any(f.keep_places and f.name in rows for f in features)
    return call._replace(features=features, tables=lenient if keeps_places else call.tables)


def _with_rows(f: FeatureIds, rows: tf.Tensor) -> FeatureIds:
    """The map gives -1 both for padding and for an id that has no row."""
    if not f.keep_places:
        return f._replace(ids=rows, padding_id=-1)
    return f._replace(ids=tf.where(f.is_no_padding(), rows, -2), padding_id=-2)


def _full_message(table: StoredMap) -> str:
    instead = "read its shared rows" if table.config.shared_rows else "add nothing"
    return (
        f"The dynamic table '{table.table_name}' is full, with {table.config.rows} ids. It keeps "
        f"them, and new ids {instead}. Give it more `rows` or a higher `admit_after`, or free rows "
        "with `tso.callbacks.Evict`."
    )


def _report_full(messages: Sequence[str], are_full: tf.Tensor) -> None:
    def warn(are_full: tf.Tensor) -> None:
        for message in itertools.compress(messages, are_full):
            warnings.warn(message, stacklevel=2)

    def tell() -> None:
        strategy = tf.distribute.get_strategy()
        if target.current().is_saved or isinstance(strategy, tf.distribute.ParameterServerStrategy):
            # The process that runs this graph cannot call back into ours.
            tf.print(tf.strings.reduce_join(tf.boolean_mask(messages, are_full), separator="\n"))
        else:
            tf.numpy_function(warn, [are_full], [])

    if tf.executing_eagerly():
        warn(are_full)
    elif target.current().form is not target.Form.XLA:
        tf.cond(tf.reduce_any(are_full), tell, lambda: None)
