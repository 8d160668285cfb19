"""How a collection makes its tables, and keeps them in files."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Self, Unpack
from urllib.parse import quote, unquote

import keras
import tensorflow as tf

from tf_sparse_ops._src import stores
from tf_sparse_ops._src.compat import call_stack
from tf_sparse_ops._src.tables import config as configs
from tf_sparse_ops._src.tables.config import Feature, Table
from tf_sparse_ops._src.tables.layers.concat_order import ORDER_KEY, ConcatOrder
from tf_sparse_ops._src.tables.layers.table_layer import TableLayer
from tf_sparse_ops._src.tables.storage.id_map import StoredMap
from tf_sparse_ops._src.tables.storage.initial_rows import for_shard, own_copy
from tf_sparse_ops._src.tables.storage.parts import WHOLE
from tf_sparse_ops._src.tables.storage.rows import Layout
from tf_sparse_ops._src.tables.storage.spread import SpreadMap, SpreadTable
from tf_sparse_ops._src.tables.storage.table import StoredTable
from tf_sparse_ops._src.types import LayerOptions
from tf_sparse_ops._src.workers import current_workers


@dataclasses.dataclass
class _Described:
    """Apart from the layer, where Keras and TensorFlow would track and reorder the dicts."""

    tables: dict[str, Table]
    features: dict[str, Feature]


class NamedTables(TableLayer):
    """Each table is saved under its name, so that a file outlives a change in their order."""

    config_names = ("concat",)

    def __init__(
        self,
        tables: dict[str, Table],
        features: dict[str, Feature],
        concat: bool,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self._described = _Described(tables, features)
        self.concat = concat

    def _make_tables(self, bits: int) -> dict[str, StoredTable]:
        tables = {}
        # An optimizer's state is saved in the order of the weights, so that goes by name too.
        for name, config in sorted(self._described.tables.items()):
            with keras.name_scope(_scope_name(name)):
                tables[name] = self._make_table(name, config, bits)
        return tables

    def _make_table(self, name: str, config: Table, bits: int) -> StoredTable:
        rows, initializer = config.rows + config.shared_rows, own_copy(config.initializer)
        layout = Layout(
            rows,
            config.dim,
            config.num_shards,
            tf.as_dtype(config.dtype or self.variable_dtype),
            partial(for_shard, initializer, rows=rows),
            config.trainable,
            grows=config._is_live(),
        )
        make_map: Callable[[], StoredMap]
        make_map = partial(StoredMap, name, config, WHOLE.map_size(config), initializer)
        is_dynamic = config.ids == "dynamic"
        if workers := current_workers():
            spread = SpreadTable(config, workers)
            own_initializer = spread.own_initializer(initializer)
            layout = dataclasses.replace(
                layout, initializer_of=lambda _: own_initializer, grows=is_dynamic, spread=spread
            )
            make_map = partial(SpreadMap, name, spread, initializer)
        return StoredTable(f"table {name!r}", layout, bits, make_map if is_dynamic else None)

    def _scope_of(self, name: str) -> keras.name_scope:
        return keras.name_scope(_scope_name(name), override_parent=self.path)

    # Files

    def _rows_key(self, name: str) -> str:
        """Files depend on this. It says how an id finds the rows, and a shard's number follows."""
        kind = f"int{self._bits}_" * bool(self._bits) + self._described.tables[name].ids
        return f"{kind}_rows_"

    def _attributes_of(self, name: str, table: StoredTable) -> dict[str, keras.Variable]:
        shards = {f"{self._rows_key(name)}{i}": each for i, each in enumerate(table.rows.variables)}
        return {
            f"{quote(name, safe='')}.{key}": v
            for key, v in (shards | dict(table.map_parts)).items()
        }

    def _variables_by_name(self) -> dict[str, keras.Variable]:
        tables = self._state.tables.items()
        return {key: v for each in tables for key, v in self._attributes_of(*each).items()}

    def _order(self) -> ConcatOrder:
        return ConcatOrder(list(self._described.features) if self.concat else [])

    def _named_state(self) -> dict[str, Any]:
        return self._variables_by_name() | {ORDER_KEY: self._order()}

    def _save_tables(self, store: Any) -> None:
        for table in self._state.tables.values():
            table.catch_up()
        store[ORDER_KEY] = stores.from_text(self._order().serialize())
        for name, variable in self._variables_by_name().items():
            store[name] = variable.numpy()

    def _load_tables(self, entries: dict[str, Any], tags: dict[str, list[str]]) -> None:
        """It loads all that fits, since `skip_mismatch=True` makes a warning of its error."""
        order, faults = entries.pop(ORDER_KEY, None), []
        saved: dict[str, dict[str, Any]] = {}
        for key, entry in entries.items():
            name, _, part = key.rpartition(".")
            saved.setdefault(unquote(name), {})[part] = entry
        for name in self._state.tables:
            try:
                self._load_table(name, saved.pop(name, {}), tags.get(name, []))
            except ValueError as error:
                faults.append(str(error))
        faults += [f"The file has a table {name!r}, which the layer lacks." for name in saved]
        if faults:
            raise ValueError(" ".join([*faults, "`skip_mismatch=True` loads the other tables."]))
        if order is not None:
            self._order().deserialize(stores.to_text(order))

    def _load_table(self, name: str, parts: dict[str, Any], tags: list[str]) -> None:
        if not parts:
            raise ValueError(f"The file lacks the table {name!r}.")
        keys = [f"{self._rows_key(name)}{number}" for number in range(len(parts))]
        if keys[0] not in parts:
            kind = self._described.tables[name].ids
            raise ValueError(f'The table {name!r} has `ids="{kind}"`, but not in the file.')
        shards = [parts.pop(key) for key in keys if key in parts]
        self._state.tables[name].load(shards, parts, tags)

    def _saved_notes(self) -> dict[str, Any]:
        closed_up = [name for name, f in self._described.features.items() if f.keep_places is False]
        return super()._saved_notes() | {"give_up_places": closed_up}

    def _load_notes(self, notes: dict[str, Any]) -> None:
        super()._load_notes(notes)
        described = self._described
        for name in notes.get("give_up_places", list(described.features)):
            f = described.features.get(name)
            if not (f and f.max_length and described.tables[f.table]._may_lack_a_row()):
                continue
            if f.keep_places is None and self._state.was_traced:
                raise ValueError(
                    f"These weights were trained with `keep_places=False` for feature {name!r}. "
                    "Give it that, or load them before the model runs."
                )
            described.features[name] = dataclasses.replace(f, keep_places=bool(f.keep_places))

    def get_config(self) -> dict[str, Any]:
        if workers := next((t.workers for t in self._state.tables.values() if t.workers), None):
            workers.leave_a_shared_file_to_the_first(call_stack.keras_file_being_written())
        tables = configs.to_list(self._described.tables)
        features = configs.to_list(self._described.features)
        return super().get_config() | {"tables": tables, "features": features}

    @classmethod
    def _upgraded_from_0_2(cls, config: dict[str, Any]) -> dict[str, Any]:
        features = {
            name: dataclasses.replace(f, keep_places=bool(f.keep_places)) if f.max_length else f
            for name, f in config["features"].items()
        }
        tables = {
            name: dataclasses.replace(t, max_rows=t.rows, when_full="keep")
            if t.ids == "dynamic"
            else t
            for name, t in config["tables"].items()
        }
        return config | {"features": features, "tables": tables}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        tables = configs.from_list(Table, config["tables"])
        features = configs.from_list(Feature, config["features"])
        return super().from_config(config | {"tables": tables, "features": features})


def _scope_name(table_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", table_name) or "table"
