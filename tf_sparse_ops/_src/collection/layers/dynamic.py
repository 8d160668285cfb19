"""The part of a collection's call that turns the ids of its dynamic tables into rows."""

import itertools
import warnings
from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from tf_sparse_ops._src import compat
from tf_sparse_ops._src.collection import id_map
from tf_sparse_ops._src.collection.layers.stored_table import StoredTable
from tf_sparse_ops._src.collection.lookup import checks_of
from tf_sparse_ops._src.collection.specs import FeatureIds, Features, renumbered

_NOT_TOLD_TO_TRAIN = (
    "A dynamic table was called under a gradient tape without `training=True`, so it would admit "
    "no id, and learn nothing of new ones. Give a subclassed model's `call` a `training` argument, "
    "which `fit` then sets. In a loop of your own, pass `training=True`. For gradients of a "
    "trained model, pass `training=False`."
)


class DynamicTables:
    def __init__(self, tables: Sequence[StoredTable]) -> None:
        self.tables = [table for table in tables if table.is_dynamic]

    def with_rows(
        self, call: Features, read: Sequence[StoredTable], training: bool | None
    ) -> Features:
        """`read` are the tables of the call. The others count a training call too."""
        if not self.tables:
            return call
        if not training and compat.is_tape_recording():
            trainable = (table.map for table in read if table.is_dynamic and table.trains)
            if any(training is None or each.is_untouched() for each in trainable):
                raise ValueError(_NOT_TOLD_TO_TRAIN)
        place_of = {table.name: place for place, table in enumerate(read)}
        batches: dict[tuple[bool, str], list[StoredTable]] = {}
        for table in self.tables:
            admits = bool(training) and table.trains
            if admits or table.name in place_of:
                batches.setdefault((admits, table.map.state().owners.device), []).append(table)
        changes = any(admits for admits, _ in batches)
        checks = checks_of(_with_any_id_allowed(call, read)) if changes else []

        rows: dict[str, tf.Tensor] = {}
        for (admits, _), tables in batches.items():
            maps = [table.map.state() for table in tables]
            features = renumbered(call.features, [place_of.get(table.name, -1) for table in tables])
            with tf.control_dependencies(checks):
                if admits:
                    report = partial(_report_full, [_full_message(table) for table in tables])
                    found = id_map.find_or_admit(maps, features, report)
                else:
                    found = id_map.find(maps, features)
            rows |= {f.name: each for f, each in zip(features, found, strict=True)}
        features = [_with_rows(f, rows[f.name]) if f.name in rows else f for f in call.features]
        call = call._replace(features=features)
        keeps_places = any(f.keep_places and f.name in rows for f in features)
        return _with_any_id_allowed(call, read) if keeps_places else call


def _with_rows(f: FeatureIds, rows: tf.Tensor) -> FeatureIds:
    """The map gives -1 both for padding and for an id that has no row."""
    if not f.keep_places:
        return f._replace(ids=rows, padding_id=-1)
    return f._replace(ids=tf.where(f.is_no_padding(), rows, -2), padding_id=-2)


def _with_any_id_allowed(call: Features, read: Sequence[StoredTable]) -> Features:
    specs = [t.spec._replace(ids="index_or_skip") if t.is_dynamic else t.spec for t in read]
    return call._replace(tables=specs)


def _full_message(table: StoredTable) -> str:
    instead = "read its shared rows" if table.config.shared_rows else "are treated as padding"
    return (
        f"The dynamic table '{table.name}' is full, with {table.config.rows} ids. It keeps them, "
        f"and new ids {instead}. Give it more `rows` or a higher `admit_after`, or free rows with "
        "`tso.callbacks.Evict`."
    )


def _report_full(messages: Sequence[str], are_full: tf.Tensor) -> None:
    def warn(are_full: tf.Tensor) -> None:
        for message in itertools.compress(messages, are_full):
            warnings.warn(message, stacklevel=2)

    def tell() -> None:
        strategy = tf.distribute.get_strategy()
        if compat.is_being_saved() or isinstance(strategy, tf.distribute.ParameterServerStrategy):
            # The process that runs this graph cannot call back into ours.
            tf.print(tf.strings.reduce_join(tf.boolean_mask(messages, are_full), separator="\n"))
        else:
            tf.numpy_function(warn, [are_full], [])

    if tf.executing_eagerly():
        warn(are_full)
    elif not compat.is_traced_for_xla():
        tf.cond(tf.reduce_any(are_full), tell, lambda: None)
