"""A table of which this worker has a part, and its arrays as one process would have them."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src.row_pieces import shard_spans
from tf_sparse_ops._src.row_variable import Array, RowVariable
from tf_sparse_ops._src.table_records import Shard
from tf_sparse_ops._src.tables.config import Table
from tf_sparse_ops._src.tables.storage import initial_rows
from tf_sparse_ops._src.tables.storage.id_map import StoredMap
from tf_sparse_ops._src.tables.storage.parts import WHOLE, Move, Pairs, Part, merged_map, plan_move
from tf_sparse_ops._src.workers import Workers

_VALUES_OF_A_SMALL_TABLE = 1 << 22


class SpreadTable:
    def __init__(self, config: Table, workers: Workers) -> None:
        self.config, self.workers = config, workers
        self.part = Part(workers.index, workers.count)
        self.rows, self.grows = config.rows + config.shared_rows, config._is_live()
        self.map: SpreadMap | None = None
        self._from_whole: Move | None = None
        """For a dynamic table, by the whole map that was last given or taken."""
        self._before_their_map: Callable[[], None] | None = None

    def own_rows(self) -> int:
        """As it is made."""
        return self.part.share(self.config.rows) + self.part.share(self.config.shared_rows)

    def own_initializer(self, initializer: Any) -> Any:
        """A small table starts as it would in one process. A large one is never drawn whole."""
        own = self.own_rows()
        is_given = (
            isinstance(initializer, keras.initializers.Constant) and np.ndim(initializer.value) == 2
        )
        if self.rows * self.config.dim > _VALUES_OF_A_SMALL_TABLE and not is_given:
            span = range(own * self.part.worker, own * (self.part.worker + 1))
            return initial_rows.for_shard(initializer, span, own * self.part.of)
        rows = self.part.whole_rows(np.arange(self.part.share(self.config.rows)))
        shared = self.part.whole_rows(np.arange(self.part.share(self.config.shared_rows)))
        rows = np.minimum(np.concatenate([rows, self.config.rows + shared]), self.rows - 1)
        if is_given and len(initializer.value) == self.rows:
            return keras.initializers.Constant(np.asarray(initializer.value)[rows])

        def drawn(span: range, dtype: str) -> tf.Tensor:
            of_shard = initial_rows.for_shard(initializer, span, self.rows)
            return of_shard((len(span), self.config.dim), dtype=dtype)

        spans = shard_spans(self.rows, self.config.num_shards)
        return lambda _, dtype: tf.gather(tf.concat([drawn(s, dtype) for s in spans], 0), rows)

    def to_whole(self) -> Move:
        owners = self.workers.arrays(self.map.own("owners")) if self.map else []
        move = plan_move(self.config, self.part.of, owners.__getitem__, WHOLE)
        if self.map:
            own = move.from_each[self.part.worker]
            order, rows = np.argsort(own.targets), len(owners[self.part.worker])
            back = Pairs(own.targets[order], own.sources[order])
            self._from_whole = Move([back], rows + self.map.size.shared_rows)
        return move

    def whole(self, variable: RowVariable) -> Array:
        move, parts = self.to_whole(), self.workers.arrays(np.asarray(variable.value.numpy()))
        whole = np.zeros([move.rows, *parts[0].shape[1:]], parts[0].dtype)
        if self.map:
            whole[:] = self.map.unused_rows(variable, move.rows)
        for pairs, part in zip(move.from_each, parts, strict=True):
            sources, targets = pairs.within(range(len(part)))
            whole[targets] = part[sources]
        return whole

    def take_whole(self, variable: RowVariable, array: Any) -> None:
        if variable.shape != array.shape:
            raise ValueError(
                f"'{variable.path}' has shape {variable.shape}, but was given {array.shape}"
            )
        if self.map and isinstance(variable, Shard) and isinstance(array, np.ndarray):
            given = weakref.ref(array)

            def again() -> None:
                if (rows := given()) is not None:
                    self.take_rows(variable, 0, rows)

            self._before_their_map = again  # As in `set_weights`.
        self.take_rows(variable, 0, array)

    def take_rows(self, variable: RowVariable, first: int, array: Any) -> None:
        if not self.map:
            rows = first + np.flatnonzero(self.part.has_rows(first + np.arange(len(array))))
            variable.write(rows // self.part.of, np.asarray(array)[rows - first])
        elif self._from_whole:
            variable.resize(max(self._from_whole.rows, variable.own_rows()))
            sources, targets = self._from_whole.from_each[0].within(
                range(first, first + len(array))
            )
            variable.write(targets, np.asarray(array)[sources])

    def take_map(self, owners: Array) -> Array:
        """Gives this worker's part of the whole `owners`."""
        self._from_whole = plan_move(self.config, 1, lambda _: owners, self.part)
        if self._before_their_map:
            self._before_their_map()
        self._before_their_map = None
        assert self._from_whole.owners is not None
        return self._from_whole.owners


class SpreadMap(StoredMap):
    def __init__(self, table_name: str, spread: SpreadTable, initializer: Any) -> None:
        super().__init__(
            table_name, spread.config, spread.part.map_size(spread.config), initializer
        )
        self._spread, self._given, spread.map = spread, dict[str, Array](), self

    def _starts_by_id(self) -> bool:
        return True

    def whole(self, name: str) -> Array:
        workers, owners = self._spread.workers, self._spread.to_whole().owners
        assert owners is not None
        if name == "owners":
            return owners
        counters = workers.arrays(self.own("counters")) if "counters" in self.parts else []
        new_counters = self.num_counters(self.config.rows) // 2
        return merged_map(owners, workers.arrays(self.own("clock")), counters, WHOLE, new_counters)[
            name
        ]

    def take_whole(self, name: str, value: Any) -> None:
        self._given[name] = self.as_integers(name, np.asarray(value))
        if name == "clock":
            self._given[name] = self.as_own_clock(self._given[name])
        if name == list(self.parts)[-1]:
            given, self._given = self._given, {}
            counters: Sequence[Array] = [given["counters"]] if name == "counters" else []
            owners = self._spread.take_map(given["owners"])
            new_counters = self.num_counters(self.size.rows) // 2
            self.take_all(
                merged_map(owners, [given["clock"]], counters, self._spread.part, new_counters)
            )
