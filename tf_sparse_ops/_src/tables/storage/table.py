"""One table of a layer: its rows, in whatever form, and for a dynamic table its map of ids.

Where it is spread over workers, all of them make each call together, with the same arguments.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import arguments, row_pieces
from tf_sparse_ops._src.optim.optimizers.fresh_rows import restart_averages, restart_rows, slots_in
from tf_sparse_ops._src.row_variable import Array, RowVariable
from tf_sparse_ops._src.table_records import Loaded, TableRecord
from tf_sparse_ops._src.tables import id_map
from tf_sparse_ops._src.tables.bags import as_ids
from tf_sparse_ops._src.tables.specs import Clock, TableSpec
from tf_sparse_ops._src.tables.storage import admission, initial_rows, interrupts
from tf_sparse_ops._src.tables.storage.id_map import StoredMap
from tf_sparse_ops._src.tables.storage.parts import WHOLE, Part
from tf_sparse_ops._src.tables.storage.rows import FloatRows, Layout, PackedRows, Rows
from tf_sparse_ops._src.tables.storage.served_map import ServedMap
from tf_sparse_ops._src.types import TensorLike
from tf_sparse_ops._src.workers import Workers

Change = Callable[[], None]
"""It may be started again after an interruption."""


class StoredTable:
    def __init__(
        self, label: str, layout: Layout, bits: int, make_map: Callable[[], StoredMap] | None = None
    ) -> None:
        """Makes its variables in the present name scope. `label` names it in messages."""
        self.label, self.layout, self.record = label, layout, TableRecord()
        self.rows: Rows = PackedRows(layout, bits) if bits else FloatRows(layout, self.record)
        self._map = make_map() if make_map else None
        self.record.live = self._map if layout.grows else None
        self.workers: Workers | None = layout.spread.workers if layout.spread else None
        self.part: Part = layout.spread.part if layout.spread else WHOLE
        self.served_map: ServedMap | None = None

    @property
    def is_dynamic(self) -> bool:
        return self._map is not None

    @property
    def map(self) -> StoredMap:
        if self._map is None:
            raise ValueError(f'{self.label} keeps no ids, since it lacks `ids="dynamic"`')
        return self._map

    @property
    def map_parts(self) -> Mapping[str, keras.Variable]:
        return {} if self._map is None else self._map.parts

    @property
    def trains(self) -> bool:
        return bool(self.rows.variables[0].trainable)

    def admitting(self) -> admission.Admitting:
        return admission.Admitting(self.map, self.rows.variables)

    def own_spec(self) -> TableSpec:
        """For a lookup by the numbers of this process's rows."""
        shards, width = self.rows.variables, self.layout.width
        rows = sum(shard.first_shape[0] for shard in shards)
        return TableSpec(rows, width, len(shards), "index", 0, self.rows.bits, shards[-1].grows)

    def packed(self, bits: int, *, as_zeros: bool) -> Rows:
        """Its rows in another form, which can take the place of `rows`."""
        try:
            return PackedRows(self.layout, bits, None if as_zeros else self.rows)
        except ValueError as error:
            raise ValueError(f"The {self.label} cannot be packed: {error}") from None

    @contextlib.contextmanager
    def standing_in(self, rows: Rows, served_map: ServedMap | None) -> Iterator[None]:
        """While an export is traced, lookups read these, which are whole."""
        own = self.rows, self.served_map, self.workers
        self.rows, self.served_map, self.workers = rows, served_map, None
        try:
            yield
        finally:
            self.rows, self.served_map, self.workers = own

    def catch_up(self) -> None:
        """For before its state is read or saved. An optimizer follows only as it steps."""
        if self.record.live and tf.executing_eagerly():
            self.record.live.raise_what_xla_could_not()
            slots_in(self.record.optimizers, self.rows.variables[0])

    def load(self, shards: Sequence[Any], parts: Mapping[str, Any], tags: Sequence[str]) -> None:
        """Takes a file's arrays whole, in whatever shards it has, or raises and changes nothing."""
        targets = row_pieces.as_saved(self.rows.variables, [shard.shape for shard in shards])
        if targets is None or not self._fits_map(parts, sum(row_pieces.sizes_of(shards))):
            own, saved = _described(self.rows.variables), _described(shards)
            if own == saved:
                raise ValueError(
                    f"The {self.label} was saved with another `ids`, `admit_after`, `shared_rows` "
                    "or first number of `rows`."
                )
            raise ValueError(f"The {self.label} has {own}, but the file has {saved}.")
        for name, part in self.map_parts.items():  # First, since a damaged map is refused.
            part.assign(parts[name])
        for target, shard in zip(targets, shards, strict=True):
            target.assign(shard)
        self.record.note_loaded(Loaded(tags, row_pieces.sizes_of(shards)))

    def _fits_map(self, parts: Mapping[str, Any], rows: int) -> bool:
        if parts.keys() != self.map_parts.keys():
            return False
        if not parts:
            return True
        config, capacity = self.map.config, parts["owners"].shape[0]
        is_of_0_2 = parts["clock"].shape[0] < len(Clock)
        most = config.rows if is_of_0_2 else config.max_rows or capacity
        return bool(config.rows <= capacity <= min(most, rows - config.shared_rows))

    # Reading and writing

    def vocabulary(self) -> Array:
        self.catch_up()
        owners = self.map.whole("owners")
        return np.asarray(owners[owners[:, 1] > 0, 0])

    def stats(self) -> dict[str, int]:
        self.catch_up()
        own = self.map.own_stats()
        stats = dict(zip(own, self.summed(list(own.values())), strict=True))
        return stats | {"capacity": min(stats["capacity"], self.map.state().max_rows)}

    def summed(self, numbers: Sequence[int]) -> list[int]:
        """Over the workers."""
        if self.workers is None:
            return list(numbers)
        return list(self.workers.sum([tf.constant(numbers, tf.int64)])[0].numpy().tolist())

    def read(self) -> Array:
        self.catch_up()
        whole = np.concatenate([shard.numpy() for shard in self.rows.variables])
        if self.is_dynamic:
            rows = np.flatnonzero(self.map.whole("owners")[:, 1])
            whole = whole[WHOLE.map_size(self.map.config).in_table(rows)]
        return self.rows.decoded(whole)

    def write(self, given: TensorLike, given_ids: TensorLike | None) -> None:
        values = self.rows.encoded(self._as_vectors(given))
        if self.is_dynamic or given_ids is not None:
            ids = (
                self._first_ids(len(values))
                if given_ids is None
                else self._admissible(given_ids, len(values))
            )
            is_own = self.part.has_ids(ids)
        else:
            self._require_rows(len(values), self.layout.rows, "")
            is_own = self.part.has_rows(ids := np.arange(len(values)))
        ids, values = (ids, values) if is_own.all() else (ids[is_own], values[is_own])

        def change() -> None:
            if not self.is_dynamic:
                rows = ids // self.part.of
            elif given_ids is None:
                rows = self.map.size.in_table(self.map.rows_of(tf.constant(ids)))
            else:
                rows = np.asarray(admission.admit_at_once(self.admitting(), tf.constant(ids)))
            for shard, chosen, own_rows in self._by_shard(rows):
                slots = slots_in(self.record.optimizers, shard)
                shard.write(own_rows, values[chosen])
                restart_averages(slots, tf.IndexedSlices(values[chosen], tf.constant(own_rows)))
            for changes in self.record.unseen_changes:
                changes.was_set = True

        interrupts.finish(change)

    def _as_vectors(self, given: TensorLike) -> Array:
        wide, width, dtype = np.asarray(given), self.layout.width, self.rows.dtype
        if wide.ndim != 2 or wide.shape[1] != width or wide.dtype.kind in "OSU":
            raise ValueError(
                f"`values` must be numbers of shape [n, {width}] for {self.label}, "
                f"but are {wide.dtype} of shape {wide.shape}"
            )
        with np.errstate(over="ignore"):
            values = wide.astype(dtype.as_numpy_dtype, copy=False)
        for place in np.argwhere(np.isinf(values) & ~np.isinf(wide))[:1].tolist():
            raise ValueError(f"`values{place}` = {wide[*place]} is too large for {dtype.name}")
        return values

    def _first_ids(self, count: int) -> Array:
        ids = self.vocabulary()
        self._require_rows(count, len(ids), " that have an id. Pass `ids` to give it more.")
        return ids[:count]

    def _require_rows(self, count: int, rows: int, advice: str) -> None:
        if count > rows:
            raise ValueError(f"`values` has {count} rows, but {self.label} has {rows}{advice}")

    def _admissible(self, given: TensorLike, count: int) -> Array:
        """The ids, if there are that many distinct ones and the table has room for them."""
        max_rows, tensor = self.map.state().max_rows, as_ids("ids", given)
        arguments.check_shape("ids", tensor, [count])
        distinct, counts = np.unique(ids := np.asarray(tensor, np.int64), return_counts=True)
        if len(distinct) < count:
            first, second = np.flatnonzero(ids == distinct[counts.argmax()])[:2]
            raise ValueError(
                f"`ids[{second}]` = {np.asarray(given)[second]} repeats `ids[{first}]`"
            )
        lacking = self.map.rows_of(tf.constant(ids[self.part.has_ids(ids)])) < 0
        new, size = self.summed([int(np.count_nonzero(lacking)), self.map.own_stats()["size"]])
        if new > max_rows - size:
            raise ValueError(
                f"`ids` has {new} new ids, but {self.label} has {max_rows - size} free rows"
            )
        return ids

    def _by_shard(self, rows: Array) -> Iterator[tuple[RowVariable, Array, Array]]:
        """Each shard, which of this process's rows it has, and their places in it."""
        shards = self.rows.variables
        for shard, span in zip(shards, row_pieces.own_spans(shards), strict=True):
            chosen = (rows >= span.start) & (rows < span.stop)
            yield shard, chosen, rows[chosen] - span.start

    # Freeing rows

    def own_rows_of(self, given: TensorLike) -> Array:
        """The rows that this process's map has for any of these ids."""
        ids = np.unique(np.asarray(as_ids("ids", given), np.int64))
        rows = self.map.rows_of(tf.constant(ids[self.part.has_ids(ids)]))
        return np.sort(rows[rows >= 0])

    def plan_freeing(
        self, freed: Array, optimizer: keras.Optimizer | None, reset_counts: bool
    ) -> Change:
        """For rows of this process's map, in rising order."""
        state, rows, fresh_rows = self.map.state(), self.map.size.in_table(freed), []
        optimizers = [*self.record.optimizers, *([] if optimizer is None else [optimizer])]
        for number, (shard, _, own_rows) in enumerate(self._by_shard(rows)):
            slots = slots_in(optimizers, shard)
            if len(own_rows):
                fresh_rows.append((shard, slots, own_rows, self._unused(number, own_rows)))

        def change() -> None:
            if reset_counts and state.counters is not None:
                state.counters.assign(tf.zeros_like(state.counters))
            id_map.free_rows(state, tf.constant(freed, tf.int64))
            for shard, slots, own_rows, values in fresh_rows:
                shard.write(own_rows, values)
                restart_rows(slots, tf.IndexedSlices(values, tf.constant(own_rows)))
            for changes in self.record.unseen_changes:
                changes.evicted_rows = sorted({*changes.evicted_rows, *rows.tolist()})

        return change

    def _unused(self, number: int, rows: Array) -> tf.Tensor:
        """What these rows of a shard hold until they get another id."""
        shard = self.rows.variables[number]
        if self.rows.bits or self.map.renews_every_row():
            return tf.zeros([len(rows), shard.shape[1]], shard.dtype)
        span = row_pieces.shard_spans(self.layout.rows, self.layout.num_shards)[number]
        calls = int(self.map.state().clock[Clock.CALLS.value])
        occasion = f"{self.map.table_name} {number} {calls} {rows[0]}"
        places = tf.constant(rows % len(span))
        return initial_rows.redrawn(self.layout.initializer_of(span), shard, places, occasion)


def _described(shards: Sequence[Any]) -> str:
    if not shards:
        return "no such rows"
    return f"{sum(row_pieces.sizes_of(shards)):,} rows of width {shards[0].shape[-1]}"
