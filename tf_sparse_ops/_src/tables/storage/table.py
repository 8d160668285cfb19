"""One table of a layer: its rows, in whatever form, and for a dynamic table its map of ids."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import row_pieces
from tf_sparse_ops._src.optim.optimizers.fresh_rows import restart_averages, restart_rows, slots_in
from tf_sparse_ops._src.table_records import Loaded, TableRecord
from tf_sparse_ops._src.tables import id_map
from tf_sparse_ops._src.tables.storage import initial_rows, interrupts
from tf_sparse_ops._src.tables.storage.id_map import StoredMap
from tf_sparse_ops._src.tables.storage.rows import FloatRows, Layout, PackedRows, Rows
from tf_sparse_ops._src.types import TensorLike


class StoredTable:
    def __init__(
        self, label: str, layout: Layout, bits: int, make_map: Callable[[], StoredMap] | None = None
    ) -> None:
        """Makes its variables in the present name scope. `label` names it in messages."""
        self.label, self.layout, self.record = label, layout, TableRecord()
        self.rows: Rows = PackedRows(layout, bits) if bits else FloatRows(layout, self.record)
        self._map = make_map() if make_map else None

    @property
    def is_dynamic(self) -> bool:
        return self._map is not None

    @property
    def map(self) -> StoredMap:
        if self._map is None:
            raise ValueError(f'{self.label} keeps no ids, since it lacks `ids="dynamic"`')
        return self._map

    @property
    def map_parts(self) -> dict[str, keras.Variable]:
        return {} if self._map is None else self._map.parts

    @property
    def trains(self) -> bool:
        return bool(self.rows.variables[0].trainable)

    def packed(self, bits: int, *, as_zeros: bool) -> Rows:
        """Its rows in another form, which can take the place of `rows`."""
        try:
            return PackedRows(self.layout, bits, None if as_zeros else self.rows)
        except ValueError as error:
            raise ValueError(f"The {self.label} cannot be packed: {error}") from None

    def load(self, shards: Sequence[Any], parts: Mapping[str, Any], tags: Sequence[str]) -> None:
        """Takes a file's arrays whole, in whatever shards it has, or raises and changes nothing."""
        own_parts = {name: tuple(part.shape) for name, part in self.map_parts.items()}
        targets = row_pieces.as_saved(self.rows.variables, [shard.shape for shard in shards])
        if targets is None or own_parts != {name: parts[name].shape for name in parts}:
            raise ValueError(
                f"The {self.label} has {_described(self.rows.variables, self.map_parts)}, but the "
                f"file has {_described(shards, parts)}."
            )
        for name, part in self.map_parts.items():  # First, since a damaged map is refused.
            part.assign(parts[name])
        for target, shard in zip(targets, shards, strict=True):
            target.assign(shard)
        self.record.note_loaded(Loaded(tags, row_pieces.sizes_of(shards)))

    def read(self) -> npt.NDArray[Any]:
        whole = np.concatenate([shard.numpy() for shard in self.rows.variables])
        return self.rows.decoded(whole[self.map.owned_rows()[0]] if self.is_dynamic else whole)

    def write(self, given: TensorLike, ids: TensorLike | None) -> None:
        values = self.rows.encoded(self._as_vectors(given))
        admitted = None if ids is None else self.map.admissible(ids, len(values))
        first_rows = self._first_rows(len(values)) if ids is None else None
        slots = {id(each): slots_in(self.record.optimizers, each) for each in self.rows.variables}

        def change() -> None:
            rows = first_rows
            if rows is None:
                rows = np.asarray(id_map.own_rows(self.map.state(), admitted, admit=True))
            for shard, _, chosen, own_rows in self._by_shard(rows):
                written = tf.IndexedSlices(tf.constant(values[chosen]), own_rows)
                shard.value.scatter_update(written)
                restart_averages(slots[id(shard)], written)
            for changes in self.record.unseen_changes:
                changes.was_set = True

        interrupts.finish(change)

    def plan_eviction(
        self, unseen_for: int, optimizer: keras.Optimizer | None, reset_counts: bool
    ) -> tuple[int, Callable[[], None]]:
        """The number of rows to free, and the change that does it, which may be started again."""
        state, stale, fresh_rows = self.map.state(), self.map.stale_rows(unseen_for), []
        optimizers = [*self.record.optimizers, *([] if optimizer is None else [optimizer])]
        for shard, span, _, rows in self._by_shard(stale):
            number = [id(each) for each in self.rows.variables].index(id(shard))
            occasion = f"{self.map.table_name} {number} {int(state.clock[0])} {int(rows[0])}"
            values = initial_rows.redrawn(self.layout.initializer_of(span), shard, rows, occasion)
            fresh_rows.append((shard, slots_in(optimizers, shard), tf.IndexedSlices(values, rows)))

        def change() -> None:
            if reset_counts and state.counters is not None:
                state.counters.assign(tf.zeros_like(state.counters))
            id_map.evict(state, unseen_for)
            for shard, slots, fresh in fresh_rows:
                shard.value.scatter_update(fresh)
                restart_rows(slots, fresh)
            for changes in self.record.unseen_changes:
                changes.evicted_rows = sorted({*changes.evicted_rows, *stale.tolist()})

        return len(stale), change

    def _as_vectors(self, given: TensorLike) -> npt.NDArray[Any]:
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

    def _first_rows(self, count: int) -> npt.NDArray[np.int64]:
        rows = self.map.owned_rows()[0] if self.is_dynamic else np.arange(self.layout.rows)
        if count > len(rows):
            advice = " that have an id. Pass `ids` to give it more." * self.is_dynamic
            raise ValueError(f"`values` has {count} rows, but {self.label} has {len(rows)}{advice}")
        return rows[:count]

    def _by_shard(
        self, rows: npt.NDArray[np.int64]
    ) -> Iterator[tuple[keras.Variable, range, npt.NDArray[np.bool_], tf.Tensor]]:
        """Each shard with some of the rows, its span, which they are, and their places in it."""
        shards = self.rows.variables
        for shard, span in zip(shards, row_pieces.spans_of(shards), strict=True):
            if (chosen := (rows >= span.start) & (rows < span.stop)).any():
                yield shard, span, chosen, tf.constant(rows[chosen] - span.start)


def _described(shards: Sequence[Any], parts: Mapping[str, Any]) -> str:
    if not shards:
        return "no such rows"
    rows = f"{sum(row_pieces.sizes_of(shards)):,} rows of width {shards[0].shape[-1]}"
    return ", ".join([rows, *(f"{name} {list(parts[name].shape)}" for name in sorted(parts))])
