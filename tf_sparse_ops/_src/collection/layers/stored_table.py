"""The variables of one table of a collection, and what is done with them outside a call."""

import re
from typing import Any
from urllib.parse import quote

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.collection import id_map
from tf_sparse_ops._src.collection.layers.config import Table
from tf_sparse_ops._src.collection.specs import INDEX_SLOTS_PER_ROW, IdMap, TableSpec
from tf_sparse_ops._src.compat import HostVariable, add_to_variables
from tf_sparse_ops._src.embedding.bags import as_ids
from tf_sparse_ops._src.embedding.layers import initial_rows
from tf_sparse_ops._src.embedding.layers.field_keys import seed_of
from tf_sparse_ops._src.embedding.layers.packing import add_packed
from tf_sparse_ops._src.embedding.layers.tables import add_table
from tf_sparse_ops._src.embedding.quantized import dequantize_table, quantize_table
from tf_sparse_ops._src.embedding.specs import Packing, shard_spans
from tf_sparse_ops._src.limits import MAX_TABLE_ROWS
from tf_sparse_ops._src.optim.optimizers.fresh_rows import restart_rows
from tf_sparse_ops._src.types import TensorLike

# With 16 for a row's owner and 8 for its slots, this keeps a map within 48 bytes for each row.
_COUNTER_BYTES_PER_ROW = 23


class StoredTable:
    def __init__(self, layer: keras.Layer, name: str, config: Table, bits: int) -> None:
        self.name, self.config = name, config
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
        self._map: dict[str, keras.Variable] = {}
        self.scope = re.sub(r"[^A-Za-z0-9_.-]", "_", name) or "table"
        with keras.name_scope(self.scope):
            if bits:
                self.keep_packed(layer, bits, None)
            else:
                self.shards = [self._add_shard(layer, shard) for shard in range(config.num_shards)]
            if self.is_dynamic:
                self._add_map(layer)

    def _initializer_of(self, shard: int) -> Any:
        return initial_rows.for_shard(self._whole_initializer, self._spans[shard], self.spec.rows)

    def _add_shard(self, layer: keras.Layer, shard: int) -> keras.Variable:
        initializer = initial_rows.in_place(self._initializer_of(shard))
        options = (len(self._spans[shard]), self.spec.dim), self.dtype.name, self.config.trainable
        if self.spec.shards == 1:
            return add_table(layer, initializer, *options)
        with keras.name_scope(f"shard_{shard}"):
            return add_table(layer, initializer, *options)

    def keep_packed(self, layer: keras.Layer, bits: int, rows: tf.Tensor | None) -> None:
        self.spec, self.dtype = self.spec._replace(shards=1, bits=bits), tf.float32
        self._spans = [range(self.spec.rows)]
        shape = Packing(bits).packed_shape(self.spec.rows, self.spec.dim)
        self.shards = [add_packed(layer, shape, rows)]

    def _add_map(self, layer: keras.Layer) -> None:
        rows, admit_after = self.config.rows, self.config.admit_after
        parts = {
            "owners": ((rows, 2), tf.int64),
            "slots": ((INDEX_SLOTS_PER_ROW * rows,), tf.int32),
            "clock": ((3,), tf.int64),
        }
        if admit_after > 1:
            dtype = tf.uint8 if admit_after <= tf.uint8.max else tf.uint16
            count = min(_COUNTER_BYTES_PER_ROW * rows // dtype.size, MAX_TABLE_ROWS)
            parts["counters"] = (count,), dtype
        for part, (shape, dtype) in parts.items():
            self._map[part] = HostVariable(
                _zeros, shape, dtype.name, name=part, beside=self._map.get("owners")
            )
            add_to_variables(layer, self._map[part])

    @property
    def trains(self) -> bool:
        return bool(self.shards[0].trainable)

    def id_map(self) -> IdMap:
        values = {part: variable.value for part, variable in self._map.items()}
        if not all(isinstance(value, tf.Variable) for value in values.values()):
            raise ValueError(f"table {self.name!r} is dynamic, so it cannot be called statelessly")
        options = self.config.admit_after, self.config.shared_rows
        return IdMap(
            values["owners"], values["slots"], values["clock"], values.get("counters"), *options
        )

    def is_untouched(self) -> bool:
        """Whether a dynamic table has had neither a training call nor an id."""
        with tf.init_scope():
            return tf.executing_eagerly() and not self.id_map().clock.numpy().any()

    def by_saved_name(self) -> dict[str, keras.Variable]:
        """Files depend on these names. That of the rows says how an id finds them."""
        kind = f"int{self.spec.bits}_" * bool(self.spec.bits) + self.config.ids
        rows = {f"{kind}_rows_{shard}": each for shard, each in enumerate(self.shards)}
        name = quote(self.name, safe="")
        return {f"{name}.{part}": variable for part, variable in (rows | self._map).items()}

    def owned_rows(self) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
        """The rows that have an id, and those ids."""
        if not self.is_dynamic:
            raise ValueError(f'table {self.name!r} keeps no ids, since it lacks `ids="dynamic"`')
        owners = self._map["owners"].numpy()
        rows = np.flatnonzero(owners[:, 1])
        return rows, owners[rows, 0]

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
        if ids is not None:
            rows = self._admitted(ids, len(values))
        else:
            rows = self.owned_rows()[0] if self.is_dynamic else np.arange(self.spec.rows)
            if len(values) > len(rows):
                advice = " that have an id. Pass `ids` to give it more." * self.is_dynamic
                raise ValueError(
                    f"`values` has {len(values)} rows, but table {self.name!r} has "
                    f"{len(rows)}{advice}"
                )
        rows = rows[: len(values)]
        for shard, span in zip(self.shards, self._spans, strict=True):
            own = (rows >= span.start) & (rows < span.stop)
            written = tf.IndexedSlices(
                tf.constant(values[own]), tf.constant(rows[own] - span.start)
            )
            shard.value.scatter_update(written)

    def _admitted(self, given: TensorLike, count: int) -> npt.NDArray[np.int64]:
        free, ids = self.config.rows - len(self.owned_rows()[0]), as_ids("ids", given)
        arguments.check_shape("ids", ids, [count])
        distinct, counts = np.unique(ids, return_counts=True)
        if len(distinct) < count:
            first, second = np.flatnonzero(ids == distinct[counts.argmax()])[:2]
            raise ValueError(
                f"`ids[{second}]` = {np.asarray(given)[second]} repeats `ids[{first}]`"
            )
        if (new := np.count_nonzero(id_map.own_rows(self.id_map(), ids) < 0)) > free:
            raise ValueError(
                f"`ids` has {new} new ids, but table {self.name!r} has {free} free rows"
            )
        return np.asarray(id_map.own_rows(self.id_map(), ids, admit=True))

    def evict(self, unseen_for: int, optimizer: keras.Optimizer | None, reset_counts: bool) -> int:
        state = self.id_map()
        if reset_counts and state.counters is not None:
            state.counters.assign(tf.zeros_like(state.counters))
        freed = id_map.evict(state, unseen_for)
        for number, (shard, span) in enumerate(zip(self.shards, self._spans, strict=True)):
            rows = freed[(freed >= span.start) & (freed < span.stop)] - span.start
            if not len(rows):
                continue
            occasion = f"{self.name} {number} {int(state.clock[0])} {int(rows[0])}"
            values = initial_rows.redrawn(self._initializer_of(number), shard, rows, occasion)
            shard.value.scatter_update(fresh := tf.IndexedSlices(values, rows))
            if optimizer is not None:
                restart_rows(optimizer, shard, fresh)
        return len(freed)


def _zeros(shape: tuple[int, ...], dtype: str) -> tf.Tensor:
    return tf.fill(tf.constant(shape, tf.int64), tf.constant(0, dtype))


def _own_initializer(given: Any) -> Any:
    """An unseeded initializer keeps the seed that it drew, which would make its tables alike."""
    initializer = keras.initializers.get(given)
    if initializer is given and isinstance(getattr(given, "seed", None), int):
        return type(given).from_config(given.get_config())
    return initializer
