"""The variables of one table of a collection, and what is done with them outside a call."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import arguments, interrupts
from tf_sparse_ops._src.collection import id_map
from tf_sparse_ops._src.collection.layers.config import Table
from tf_sparse_ops._src.collection.layers.stored_map import StoredMap
from tf_sparse_ops._src.collection.specs import TableSpec
from tf_sparse_ops._src.embedding.bags import as_ids
from tf_sparse_ops._src.embedding.layers import initial_rows
from tf_sparse_ops._src.embedding.layers.field_keys import seed_of
from tf_sparse_ops._src.embedding.layers.packing import add_packed
from tf_sparse_ops._src.embedding.layers.tables import add_shard
from tf_sparse_ops._src.embedding.quantized import dequantize_table, quantize_table
from tf_sparse_ops._src.embedding.specs import Packing, shard_spans
from tf_sparse_ops._src.optim.optimizers.fresh_rows import restart_averages, restart_rows
from tf_sparse_ops._src.tables import TableRecord
from tf_sparse_ops._src.types import TensorLike


class StoredTable:
    def __init__(self, layer: keras.Layer, name: str, config: Table, bits: int) -> None:
        self.name, self.config, self.record = name, config, TableRecord()
        self.dtype = tf.as_dtype(config.dtype or layer.variable_dtype)
        self.is_dynamic = config.ids == "dynamic"
        rows = config.rows + config.shared_rows
        mode = (
            "hash"
            if config.ids == "hash"
            else "index_or_skip"
            if config.unknown == "skip"
            else "index"
        )
        seed = arguments.hashed_id("seed", seed_of(name))
        self.spec = TableSpec(rows, config.dim, config.num_shards, mode, seed)
        """For a dynamic table, it describes the lookup of the rows that the map gives."""

        self._whole_initializer = _own_initializer(config.initializer)
        self._spans = shard_spans(rows, config.num_shards)
        self.scope = re.sub(r"[^A-Za-z0-9_.-]", "_", name) or "table"
        with keras.name_scope(self.scope):
            if bits:
                self.keep_packed(layer, bits, None)
            else:
                self.shards = [self._add_shard(layer, shard) for shard in range(config.num_shards)]
            if self.is_dynamic:
                self.map = StoredMap(layer, name, config)

    def _initializer_of(self, shard: int) -> Any:
        return initial_rows.for_shard(self._whole_initializer, self._spans[shard], self.spec.rows)

    def _add_shard(self, layer: keras.Layer, shard: int) -> keras.Variable:
        initializer = initial_rows.in_place(self._initializer_of(shard))
        options = (len(self._spans[shard]), self.spec.dim), self.dtype.name, self.config.trainable
        if self.spec.shards == 1:
            return add_shard(layer, self.record, initializer, *options)
        with keras.name_scope(f"shard_{shard}"):
            return add_shard(layer, self.record, initializer, *options)

    def keep_packed(self, layer: keras.Layer, bits: int, rows: tf.Tensor | None) -> None:
        self.spec, self.dtype = self.spec._replace(shards=1, bits=bits), tf.float32
        self._spans = [range(self.spec.rows)]
        shape = Packing(bits).packed_shape(self.spec.rows, self.spec.dim)
        self.shards = [add_packed(layer, shape, rows)]

    @property
    def trains(self) -> bool:
        return bool(self.shards[0].trainable)

    def by_saved_name(self) -> dict[str, keras.Variable]:
        """Files depend on these names. That of the rows says how an id finds them."""
        kind = f"int{self.spec.bits}_" * bool(self.spec.bits) + self.config.ids
        rows = {f"{kind}_rows_{shard}": each for shard, each in enumerate(self.shards)}
        parts = rows | (self.map.parts if self.is_dynamic else {})
        return {f"{quote(self.name, safe='')}.{part}": each for part, each in parts.items()}

    def owned_rows(self) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
        if not self.is_dynamic:
            raise ValueError(f'table {self.name!r} keeps no ids, since it lacks `ids="dynamic"`')
        return self.map.owned_rows()

    def read(self) -> npt.NDArray[Any]:
        whole: npt.NDArray[Any] = np.concatenate([shard.numpy() for shard in self.shards])
        rows = whole[self.owned_rows()[0]] if self.is_dynamic else whole
        return (
            np.asarray(dequantize_table(rows, self.spec.bits, self.spec.dim))
            if self.spec.bits
            else rows
        )

    def write(self, given: TensorLike, ids: TensorLike | None) -> None:
        values = np.asarray(given)
        if values.ndim != 2 or values.shape[1] != self.spec.dim or values.dtype.kind in "OSU":
            raise ValueError(
                f"`values` must be numbers of shape [n, {self.spec.dim}] for table {self.name!r}, "
                f"but are {values.dtype} of shape {values.shape}"
            )
        with np.errstate(over="ignore"):
            wide, values = values, values.astype(self.dtype.as_numpy_dtype, copy=False)
        for place in np.argwhere(np.isinf(values) & ~np.isinf(wide))[:1].tolist():
            raise ValueError(f"`values{place}` = {wide[*place]} is too large for {self.dtype.name}")
        if self.spec.bits:
            values = quantize_table(values, self.spec.bits).numpy()
        admitted = None if ids is None else self._admissible(ids, len(values))
        first_rows = self._first_rows(len(values)) if ids is None else None

        def change() -> None:
            rows = first_rows
            if rows is None:
                rows = np.asarray(id_map.own_rows(self.map.state(), admitted, admit=True))
            for number, own, own_rows in self._by_shard(rows):
                written = tf.IndexedSlices(tf.constant(values[own]), own_rows)
                self.shards[number].value.scatter_update(written)
                if not self.spec.bits:
                    restart_averages(self.record.optimizers, self.shards[number], written)
            if self.record.loaded:
                self.record.loaded.was_set = True

        interrupts.finish(change)

    def _by_shard(self, rows: npt.NDArray[np.int64]) -> Iterator[tuple[int, Any, tf.Tensor]]:
        """For each shard that has some of the rows: its number, which they are, and its own."""
        for number, span in enumerate(self._spans):
            if (own := (rows >= span.start) & (rows < span.stop)).any():
                yield number, own, tf.constant(rows[own] - span.start)

    def _first_rows(self, count: int) -> npt.NDArray[np.int64]:
        rows = self.owned_rows()[0] if self.is_dynamic else np.arange(self.spec.rows)
        if count > len(rows):
            advice = " that have an id. Pass `ids` to give it more." * self.is_dynamic
            raise ValueError(
                f"`values` has {count} rows, but table {self.name!r} has {len(rows)}{advice}"
            )
        return rows[:count]

    def _admissible(self, given: TensorLike, count: int) -> tf.Tensor:
        free, ids = self.config.rows - len(self.owned_rows()[0]), as_ids("ids", given)
        arguments.check_shape("ids", ids, [count])
        distinct, counts = np.unique(ids, return_counts=True)
        if len(distinct) < count:
            first, second = np.flatnonzero(ids == distinct[counts.argmax()])[:2]
            raise ValueError(
                f"`ids[{second}]` = {np.asarray(given)[second]} repeats `ids[{first}]`"
            )
        if (new := np.count_nonzero(id_map.own_rows(self.map.state(), ids) < 0)) > free:
            raise ValueError(
                f"`ids` has {new} new ids, but table {self.name!r} has {free} free rows"
            )
        return ids

    def plan_eviction(
        self, unseen_for: int, optimizer: keras.Optimizer | None, reset_counts: bool
    ) -> tuple[int, Callable[[], None]]:
        """The number of rows to free, and the change that does it, which may be started again."""
        state, stale, fresh_rows = self.map.state(), self.map.stale_rows(unseen_for), []
        optimizers = [*self.record.optimizers, *([] if optimizer is None else [optimizer])]
        for number, _, rows in self._by_shard(stale):
            shard, initializer = self.shards[number], self._initializer_of(number)
            occasion = f"{self.name} {number} {int(state.clock[0])} {int(rows[0])}"
            values = initial_rows.redrawn(initializer, shard, rows, occasion)
            fresh_rows.append((shard, tf.IndexedSlices(values, rows)))

        def change() -> None:
            if reset_counts and state.counters is not None:
                state.counters.assign(tf.zeros_like(state.counters))
            id_map.evict(state, unseen_for)
            for shard, fresh in fresh_rows:
                shard.value.scatter_update(fresh)
                restart_rows(optimizers, shard, fresh)
            if self.record.loaded and fresh_rows:
                self.record.loaded.was_evicted = True

        return len(stale), change


def _own_initializer(given: Any) -> Any:
    """An unseeded initializer keeps the seed that it drew, which would make its tables alike."""
    initializer = keras.initializers.get(given)
    if initializer is given and isinstance(getattr(given, "seed", None), int):
        return type(given).from_config(given.get_config())
    return initializer
