"""What every layer that owns tables does with them: building, quantizing, saving and loading."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable
from typing import Any, Self, Unpack

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import formats, stores, target
from tf_sparse_ops._src.compat.layers import being_quantized, note_quantized
from tf_sparse_ops._src.compat.tracing import is_tape_recording
from tf_sparse_ops._src.kernel_layer import KernelLayer
from tf_sparse_ops._src.table_records import Loaded
from tf_sparse_ops._src.tables.layers.id_kinds import IdKinds
from tf_sparse_ops._src.tables.storage.table import StoredTable
from tf_sparse_ops._src.types import LayerOptions

_BITS = {"int8": 8, "int4": 4}
_NOTES_KEY, _BITS_KEY = "notes", "bits"


@dataclasses.dataclass
class _State:
    """Apart from the layer, where Keras and TensorFlow would track and reorder the dicts."""

    tables: dict[str, StoredTable] = dataclasses.field(default_factory=dict)
    kinds: IdKinds = dataclasses.field(default_factory=IdKinds)
    packed_as: str | None = None
    was_traced: bool = False
    load_fault: str | None = None


class TableLayer(KernelLayer):
    """A subclass says which tables it has and what files call their variables, and reads them."""

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self._state = _State()

    def _make_tables(self, bits: int) -> dict[str, StoredTable]:
        raise NotImplementedError

    def _attributes_of(self, name: str, table: StoredTable) -> dict[str, keras.Variable]:
        """A table's variables, under the names that a plain checkpoint has for them."""
        raise NotImplementedError

    def _scope_of(self, name: str) -> keras.name_scope:
        """That of a table's variables, even outside `build`."""
        raise NotImplementedError

    def _save_tables(self, store: Any) -> None:
        raise NotImplementedError

    def _load_tables(self, entries: dict[str, Any], tags: dict[str, list[str]]) -> None:
        raise NotImplementedError

    def build(self, input_shape: Any = None) -> None:
        state = self._state
        if state.tables:
            return
        asked = state.packed_as or self._mode_of_policy()
        if asked in _BITS:
            state.packed_as = asked
            note_quantized(self)
        state.tables = self._make_tables(self._bits)
        self._own_variables()

    def _own_variables(self) -> None:
        for name, table in self._state.tables.items():
            for attribute, variable in self._attributes_of(name, table).items():
                setattr(self, attribute, variable)
                variable.trainable = variable.trainable and self.trainable

    def _note_read(self) -> None:
        self._state.was_traced |= not (tf.executing_eagerly() or target.current().is_for_shapes)

    # Quantizing

    @property
    def quantization_mode(self) -> str | None:
        return self._state.packed_as

    @property
    def _bits(self) -> int:
        """0 for tables of floats."""
        return _BITS.get(self._state.packed_as or "", 0)

    def _mode_of_policy(self) -> str | None:
        policy = self.dtype_policy
        if isinstance(policy, keras.dtype_policies.DTypePolicyMap) and self.path:
            policy = policy[self.path]
        mode: str | None = policy.quantization_mode
        return mode

    def quantize(
        self, mode: str | None = None, type_check: bool = True, config: Any = None
    ) -> None:
        """Packs the tables, as `quantize_table` does, and drops the float ones.

        >>> layer = tso.layers.EmbeddingBag(1000, 64)
        >>> layer.build()
        >>> layer.quantize("int8")
        >>> layer.embeddings.shape
        TensorShape([1000, 72])

        Args:
            mode: `"int8"` or `"int4"`.
            type_check: Ignored.
            config: One of Keras's, in place of `mode`. Only its mode is used.
        """
        mode = mode or getattr(config, "mode", None)
        if mode not in _BITS:
            raise NotImplementedError(f'A table is packed as "int8" or "int4", but not {mode!r}')
        self._pack(mode, as_zeros=False)

    def _pack(self, mode: str, *, as_zeros: bool) -> None:
        """Replaces the rows of all the tables, or of none."""
        tables, packed = self._state.tables, {}
        with being_quantized(self, mode):
            for name, table in tables.items():
                with self._scope_of(name):
                    packed[name] = table.packed(_BITS[mode], as_zeros=as_zeros)
            for name, table in tables.items():
                floats = set(map(id, table.rows.variables))
                for attribute, variable in self._attributes_of(name, table).items():
                    if id(variable) in floats:
                        delattr(self, attribute)
                table.rows = packed[name]
            self._state.packed_as = mode
            self._own_variables()
        _release_optimizers(tables.values())

    def quantized_call(self, *args: Any, **kwargs: Any) -> Any:
        is_trained = any(table.layout.trainable for table in self._state.tables.values())
        if self.trainable and is_trained and is_tape_recording():
            raise ValueError(
                f"'{self.name}' was packed as {self._state.packed_as} for serving, so it cannot be "
                "trained: its steps would be lost in rounding. Train the float model, and quantize "
                "it afterwards. For the gradients of other layers, set this one's `trainable` to "
                "False, and call `compile` again."
            )
        return self.call(*args, **kwargs)

    # Files

    def get_config(self) -> dict[str, Any]:
        packed_as = self._state.packed_as
        return super().get_config() | ({"packed_as": packed_as} if packed_as else {})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        packed_as = config.pop("packed_as", None)
        layer: Self = super().from_config(config)
        layer._state.packed_as = packed_as
        return layer

    def _saved_notes(self) -> dict[str, Any]:
        tables = self._state.tables
        return {
            formats.VERSION_KEY: formats.FORMAT_VERSION,
            "tags": {name: table.record.tags_to_save() for name, table in tables.items()},
            "kinds": self._state.kinds.saved(),
        }

    def _load_notes(self, notes: dict[str, Any]) -> None:
        formats.version_of(notes)
        self._state.kinds.load(notes.get("kinds", {}), was_traced=self._state.was_traced)

    def _take_notes(self, entries: dict[str, Any]) -> dict[str, Any]:
        if _NOTES_KEY not in entries:
            return {}
        return dict(json.loads(stores.to_text(entries.pop(_NOTES_KEY))))

    def save_own_variables(self, store: Any) -> None:
        if not self._state.tables:
            return
        self._save_tables(store)
        store[_NOTES_KEY] = stores.from_text(json.dumps(self._saved_notes()))
        if self._bits:
            store[_BITS_KEY] = np.array(self._bits)

    def load_own_variables(self, store: Any) -> None:
        state, entries = self._state, stores.entries_of(store)
        is_empty = not entries
        # After an error, Keras tries other paths to the layer, finds nothing, and reports that.
        if is_empty and state.load_fault:
            raise ValueError(state.load_fault)
        state.load_fault = None
        try:
            self._load_entries(entries)
        except (TypeError, ValueError) as error:
            state.load_fault = None if is_empty else str(error)
            raise

    def _load_entries(self, entries: dict[str, Any]) -> None:
        if not (entries or self._state.tables):
            return
        for table in self._built_tables().values():
            table.record.note_loaded(Loaded())
        notes = self._take_notes(entries)
        if entries:
            self._load_notes(notes)
            self._match_packing(int(np.asarray(entries.pop(_BITS_KEY, 0))))
        self._load_tables(entries, notes.get("tags", {}))

    def _built_tables(self) -> dict[str, StoredTable]:
        """A table's shape does not depend on the input, so it can be made at any time."""
        if not self._state.tables:
            self.build()
        return self._state.tables

    def _match_packing(self, bits: int) -> None:
        """A subclassed model makes its layers anew, so only the file says that they are packed."""
        if bits == self._bits:
            return
        if self._bits or self._state.was_traced:  # A trace would go on reading the old tables.
            kinds = {0: "floats", 8: "int8", 4: "int4"}
            raise ValueError(
                f"The tables of '{self.name}' hold {kinds[self._bits]}, but the file holds "
                f"{kinds[bits]}. Load it into a model that has not been quantized or run."
            )
        self._pack(f"int{bits}", as_zeros=True)


def _release_optimizers(tables: Iterable[StoredTable]) -> None:
    """They would keep the floats alive, and save their state for them, which is often larger."""
    for optimizer in {each for table in tables for each in table.record.optimizers}:
        optimizer._forget_weights()
    for table in tables:
        table.record.optimizers.clear()
