"""A collection's call when its tables are spread over workers.

Each worker asks the owners for the distinct rows of its batch, and pools those as a plain table.
Ids, rows and their gradients each travel in one message, whatever the number of tables.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_sparse_ops._src import target
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.tables.features import Results, lookup_features
from tf_sparse_ops._src.tables.layers.dynamic import rows_of, with_places
from tf_sparse_ops._src.tables.native import features as native
from tf_sparse_ops._src.tables.specs import SHARED_ROW_SEED, FeatureIds, Features, TableSpec
from tf_sparse_ops._src.tables.storage.table import StoredTable
from tf_sparse_ops._src.worker_step import current_step, weighed
from tf_sparse_ops._src.workers import Workers, as_string, largest_message

_FAULT_BYTES = 256


class _List(NamedTuple):
    """What a worker asks for of one table: rows, or ids, or a dynamic table's shared rows."""

    place: int
    table: StoredTable
    is_shared: bool = False

    @property
    def by_id(self) -> bool:
        return self.table.is_dynamic and not self.is_shared


class _Traffic(NamedTuple):
    workers: Workers
    asked: tf.Tensor
    """`[workers, lists]`: how many entries this worker asks each for."""
    asked_of: tf.Tensor
    """Likewise, how many each asks this one for."""
    most_bytes: list[tf.Tensor]
    """Of a message of ids, and of one of rows."""
    share: tf.Tensor | None
    """In a step of Keras's, the weight of this worker's gradients."""

    def to_owners(self, parts: Sequence[tf.Tensor], lists: list[int], most: int) -> list[tf.Tensor]:
        asked, asked_of = self._counts(lists)
        return self.workers.exchange(parts, asked, asked_of, self.most_bytes[most])

    def from_owners(self, parts: Sequence[tf.Tensor], lists: list[int]) -> list[tf.Tensor]:
        asked, asked_of = self._counts(lists)
        return self.workers.exchange(parts, asked_of, asked, self.most_bytes[1])

    def _counts(self, lists: list[int]) -> list[tf.Tensor]:
        with tf.device(self.workers.host):
            return [tf.gather(each, lists, axis=1) for each in (self.asked, self.asked_of)]


def look_up_on_workers(
    call: Features,
    tables: Mapping[str, StoredTable],
    read: Sequence[str],
    training: bool | None,
    dtype: tf.DType,
) -> Results:
    """`read` names the tables of the call, whose specs are those of the whole tables."""
    if not target.current().has_kernels or target.current().is_saved:
        raise ValueError(
            "Tables that are spread over workers cannot run under XLA or `tso.portable()`, or go "
            "into a SavedModel as they are. Pass `jit_compile=False`, and export with `tso.export`."
        )
    own = [tables[name] for name in read]
    lists = [_List(place, table) for place, table in enumerate(own)]
    lists += [each._replace(is_shared=True) for each in lists if _shared_rows(each.table)]
    is_wide = dtype == tf.float64 or any(table.rows.dtype == tf.float64 for table in own)
    wide = tf.float64 if is_wide else tf.float32

    workers, request = own[0].workers, _request(call, lists)
    assert workers is not None
    split = native.split_ids(request, [each.by_id for each in lists], workers.count)
    everyone, dynamic = list(range(len(lists))), [i for i, each in enumerate(lists) if each.by_id]
    counted = [i for i in dynamic if training and lists[i].table.map.config.admit_after > 1]
    traffic = _agree(workers, split, request, everyone + counted, dynamic, wide)
    parts = [*split.distinct, *(split.repeats[i] for i in counted)]
    asked_of = traffic.to_owners(parts, everyone + counted, most=0)
    repeats = dict(zip(counted, asked_of[len(lists) :], strict=True))

    rows = _own_rows(lists, asked_of, repeats, tables, read, training)
    specs = [table.own_spec() for table in own]
    answers = Features(
        [_as_feature(i, each, rows[i]) for i, each in enumerate(lists)], specs, False
    )
    vectors = lookup_features(answers, [table.rows.reader() for table in own], wide).vectors
    fetched, found = _fetch(traffic, lists, call, vectors, {i: rows[i] >= 0 for i in dynamic})
    places = dict(zip((f.name for f in request.features), split.places, strict=True))
    return _pool(call, lists, places, fetched, found, dtype)


def _shared_rows(table: StoredTable) -> int:
    return table.map.config.shared_rows if table.is_dynamic else 0


def _name_in_shared_rows(f: FeatureIds) -> str:
    return f"{f.name}, in the shared rows"


def _request(call: Features, lists: Sequence[_List]) -> Features:
    """Before the owner has answered, any id of a dynamic table may need its shared row."""
    features, specs = list(call.features), []
    for number, each in enumerate(lists):
        spec = call.tables[each.place]._replace(shards=1, grows=False)
        if each.is_shared:
            spec = spec._replace(rows=_shared_rows(each.table), ids="hash", seed=SHARED_ROW_SEED)
            readers = (f for f in call.features if f.table == each.place)
            features += [f._replace(name=_name_in_shared_rows(f), table=number) for f in readers]
        specs.append(spec._replace(ids="index_or_skip") if each.by_id else spec)
    return Features(features, specs, call.concat)


def _agree(
    workers: Workers,
    split: native.Split,
    request: Features,
    sent: list[int],
    dynamic: list[int],
    wide: tf.DType,
) -> _Traffic:
    """Tells each worker what is coming. If one has a bad input, all raise before any change."""
    step = current_step()
    examples = None if step is None else step.examples
    with tf.device(workers.host):
        row_specs = [tf.TensorSpec([None, spec.dim], wide) for spec in request.tables]
        row_specs += [tf.TensorSpec([None], tf.bool)] * len(dynamic)
        answered = tf.gather(split.counts, [*range(len(request.tables)), *dynamic], axis=1)
        numbers = [
            8 * tf.reduce_max(tf.reduce_sum(tf.gather(split.counts, sent, axis=1), axis=1)),
            largest_message(answered, row_specs),
            tf.cast(0 if examples is None else examples, tf.int64),
        ]
        fault = tf.io.decode_raw(split.fault, tf.int64, fixed_length=_FAULT_BYTES)
        to_all = tf.concat([numbers, tf.reshape(fault, [_FAULT_BYTES // 8])], axis=0)
        headers = tf.concat([split.counts, tf.tile(to_all[None], [workers.count, 1])], axis=1)
        sizes = [len(request.tables), 2, 1, _FAULT_BYTES // 8]
        asked_of, most, of_each, faults = tf.split(workers.exchange_lists(headers), sizes, axis=1)

        have_failed = faults[:, 0] != 0
        first = tf.argmax(have_failed)
        text = tf.reshape(tf.bitcast(faults[first], tf.uint8), [-1])
        text = as_string(text[: tf.math.count_nonzero(text)])
        message = tf.strings.join([text, ", on worker ", tf.strings.as_string(first)])
        with _requiring(~tf.reduce_any(have_failed), message):
            most_bytes = tf.unstack(tf.reduce_max(most, axis=0))
        share = None
        if examples is not None:
            shares = tf.cast(of_each[:, 0], tf.float64)
            share = tf.math.divide_no_nan(shares[workers.index], tf.reduce_mean(shares))
    return _Traffic(workers, split.counts, asked_of, most_bytes, share)


def _requiring(holds: tf.Tensor, message: tf.Tensor) -> Any:
    if tf.executing_eagerly():
        return require(holds, "{text}", text=message.numpy().decode(errors="replace"))
    return tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[message])])


def _as_feature(number: int, asked: _List, ids: tf.Tensor) -> FeatureIds:
    return FeatureIds(str(number), asked.place, ids, None, None, "single", 0, -1)


def _own_rows(
    lists: Sequence[_List],
    asked_of: Sequence[tf.Tensor],
    repeats: Mapping[int, tf.Tensor],
    tables: Mapping[str, StoredTable],
    read: Sequence[str],
    training: bool | None,
) -> list[tf.Tensor]:
    """For each list, the rows of this worker's variables, or -1 for an id that has none."""
    of_ids = [
        _as_feature(i, each, asked_of[i])._replace(padding_id=None, repeats=repeats.get(i))
        for i, each in enumerate(lists)
        if each.by_id
    ]
    with tf.control_dependencies(list(asked_of[:1])):
        mapped = rows_of(of_ids, tables, read, training)
    results = []
    for number, each in enumerate(lists):
        rows = mapped.get(str(number), asked_of[number])
        if _shared_rows(each.table):
            first, count, _ = each.table.map.size
            is_shared = (rows >= first) & (rows < first + count)
            rows = (
                rows + first
                if each.is_shared
                else tf.where(is_shared, tf.constant(-1, tf.int64), rows)
            )
        results.append(rows)
    return results


def _fetch(
    traffic: _Traffic,
    lists: Sequence[_List],
    call: Features,
    vectors: Sequence[tf.Tensor],
    found: Mapping[int, tf.Tensor],
) -> tuple[list[tf.Tensor], dict[int, tf.Tensor]]:
    """The rows that this worker asked for, and for a dynamic table which ids had one."""
    trained = [i for i, each in enumerate(lists) if each.table.trains]
    cut = {f.table for f in call.features if f.max_length}

    def as_dense(number: int, grad: Any) -> tf.Tensor:
        has_every_row = not (lists[number].table.is_dynamic or lists[number].place in cut)
        if has_every_row and isinstance(grad, tf.IndexedSlices):
            grad = grad.values
        return tf.convert_to_tensor(grad) if traffic.share is None else weighed(grad, traffic.share)

    def backward(*grads: Any) -> list[tf.Tensor | None]:
        parts = [as_dense(i, grads[i]) for i in trained]
        for i, part in zip(trained, parts, strict=True):
            part.set_shape([None, vectors[i].shape[1]])
        summed = (
            dict(zip(trained, traffic.to_owners(parts, trained, 1), strict=True)) if parts else {}
        )
        return [summed.get(i) for i in range(len(lists))]

    @tf.custom_gradient
    def forward(*own: tf.Tensor) -> Any:
        parts = [*own, *found.values()]
        return traffic.from_owners(parts, [*range(len(lists)), *found]), backward

    fetched = tf.nest.flatten(forward(*vectors))
    return fetched[: len(lists)], dict(zip(found, fetched[len(lists) :], strict=True))


def _pool(
    call: Features,
    lists: Sequence[_List],
    places: Mapping[str, tf.Tensor],
    fetched: Sequence[tf.Tensor],
    found: Mapping[int, tf.Tensor],
    dtype: tf.DType,
) -> Results:
    wide, none = fetched[0].dtype, tf.constant(-1, tf.int64)
    shared = {each.place: fetched[i] for i, each in enumerate(lists) if each.is_shared}
    rows = {}
    for f in call.features:
        rows[f.name] = own = places[f.name]
        if f.table in found:
            has_row = tf.gather(tf.concat([[False], found[f.table]], axis=0), own + 1)
            otherwise = none
            if f.table in shared:
                after = places[_name_in_shared_rows(f)] + tf.shape(fetched[f.table], tf.int64)[0]
                otherwise = tf.where(own < 0, none, after)
            rows[f.name] = tf.where(has_row, own, otherwise)
    tables = [
        tf.concat([own, shared[place]], axis=0) if place in shared else own
        for place, own in enumerate(fetched[: len(call.tables)])
    ]
    features = [
        f if f.weights is None else f._replace(weights=tf.cast(f.weights, wide))
        for f in call.features
    ]
    specs = [TableSpec(1, spec.dim, 1, "index", 0, grows=True) for spec in call.tables]
    pooled = with_places(Features(features, specs, call.concat), rows)
    sums_alike = (wide == tf.float64) == (dtype == tf.float64)
    vectors, masks = native.lookup_features(pooled, tables, wide, dtype if sums_alike else wide)
    return Results([tf.cast(each, dtype) for each in vectors], masks)
