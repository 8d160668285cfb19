"""What Keras's `quantize` does to a layer that has tables."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops._src import compat, formats, stores
from tf_sparse_ops._src.embedding.embedding_bag import embedding_bag
from tf_sparse_ops._src.embedding.quantized import quantize_table
from tf_sparse_ops._src.embedding.specs import Packing
from tf_sparse_ops._src.kernel_layer import KernelLayer

_BITS = {"int8": 8, "int4": 4}
_SLAB_VALUES = 1 << 20


class PackingLayer(KernelLayer, compat.LayerWithOwnQuantization, compat.LayerWithHiddenState):
    """The mode is kept apart from the dtype policy, since Keras has no int8 policy for float16."""

    _packed_as: str | None = None
    _was_traced = False
    _load_fault: str | None = None

    @property
    def quantization_mode(self) -> str | None:
        return self._packed_as

    @property
    def _bits(self) -> int:
        """0 for tables of floats."""
        return _BITS.get(self._packed_as or "", 0)

    def _choose_packing(self) -> None:
        """For `build`, where a dtype policy may ask for packed tables."""
        asked = self._packed_as or self._mode_of_policy()
        if asked in _BITS:
            self._packed_as = asked
            self._note_quantized()

    def _pack(self, bits: int, *, as_zeros: bool) -> list[keras.Variable]:
        """Replaces the tables, all or none, and returns the old ones."""
        raise NotImplementedError

    def _become_packed(self, mode: str, *, as_zeros: bool = False) -> None:
        with self._open_to_new_variables():
            old_tables = self._pack(_BITS[mode], as_zeros=as_zeros)
        self._packed_as = mode
        self._note_quantized()
        for table in old_tables:
            compat.remove_from_variables(self, table)
        compat.drop_optimizers_of(old_tables)

    def _note_read(self) -> None:
        self._was_traced |= not (tf.executing_eagerly() or compat.in_symbolic_scope())

    def load_own_variables(self, store: Any) -> None:
        entries = stores.entries_of(store)
        # After an error, Keras tries other paths to the layer, finds nothing, and reports that.
        if self._load_fault and not entries:
            raise ValueError(self._load_fault)
        self._load_fault = None
        try:
            self._load_entries(dict(entries))
        except (TypeError, ValueError) as error:
            self._load_fault = str(error) if entries else None
            raise

    def _load_entries(self, entries: dict[str, Any]) -> None:
        super().load_own_variables(entries)

    def _saved_notes(self) -> dict[str, Any]:
        return {formats.VERSION_KEY: formats.FORMAT_VERSION}

    def _save_notes(self, store: Any) -> None:
        if self.variables:
            store["notes"] = stores.from_text(json.dumps(self._saved_notes()))

    def _take_notes(self, entries: dict[str, Any]) -> dict[str, Any]:
        notes = json.loads(stores.to_text(entries.pop("notes"))) if "notes" in entries else {}
        formats.version_of(notes)
        return dict(notes)

    def _save_packing(self, store: Any) -> None:
        if self._bits:
            store["bits"] = np.array(self._bits)

    def _load_packing(self, store: Any) -> dict[str, Any]:
        """Returns the rest. A subclassed model makes its layers anew, so they learn of it here."""
        saved = stores.entries_of(store)
        bits = int(np.asarray(saved.pop("bits", 0)))
        if not saved or not self.built or bits == self._bits:
            return saved
        if not (self._bits or self._was_traced):  # A trace would go on reading the old tables.
            self._become_packed(f"int{bits}", as_zeros=True)
            return saved
        kinds = {0: "floats", 8: "int8", 4: "int4"}
        raise ValueError(
            f"The tables of '{self.name}' hold {kinds[self._bits]}, but the file holds "
            f"{kinds[bits]}. Load it into a model that has not been quantized or run."
        )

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
        self._check_can_quantize(mode)
        self._become_packed(mode)

    def quantized_call(self, *args: Any, **kwargs: Any) -> Any:
        if self._would_train() and compat.is_tape_recording():
            raise ValueError(
                f"'{self.name}' was packed as {self._packed_as} for serving, so it cannot be "
                "trained: its steps would be lost in rounding. Train the float model, and quantize "
                "it afterwards. For the gradients of other layers, set this one's `trainable` to "
                "False, and call `compile` again."
            )
        return self.call(*args, **kwargs)

    def _would_train(self) -> bool:
        return bool(self.trainable)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"packed_as": self._packed_as} if self._packed_as else {})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        packed_as = config.pop("packed_as", None)
        layer: Self = super().from_config(config)
        layer._packed_as = packed_as
        return layer


def packed_rows(shards: Sequence[keras.Variable], packing: Packing, owner: str) -> tf.Tensor:
    """Reads a slab at a time, so that the floats are never copied whole."""
    rows, block = sum(shard.shape[0] for shard in shards), shards[0].shape[1]
    group = packing.blocks_per_row
    step, slabs = max(_SLAB_VALUES // (group * block), 1) * group, []
    for first in range(0, rows, step):
        # A pool's last row repeats to fill its group, which leaves the group's range as it is.
        end = min(first + step, rows + -rows % group)
        wanted = tf.minimum(tf.range(first, end, dtype=tf.int64), rows - 1)
        values = embedding_bag(list(shards), wanted, combiner="single")
        try:
            slabs.append(quantize_table(tf.reshape(values, [-1, group * block]), packing.bits))
        except tf.errors.InvalidArgumentError:
            raise _unfit(owner, values, first, packing.bits) from None
    return tf.concat(slabs, axis=0)


def _unfit(owner: str, values: tf.Tensor, first_row: int, bits: int) -> ValueError:
    flat = values.numpy().astype("float64").ravel()
    place = abs(flat).argmax()
    row, column = divmod(place, values.shape[1])
    fault = f"too large for {bits} bits" if abs(flat[place]) < float("inf") else "not finite"
    return ValueError(
        f"{owner} cannot be packed: its value at [{first_row + row}, {column}], {flat[place]:g}, "
        f"is {fault}"
    )


def add_packed(
    layer: keras.Layer, shape: tuple[int, int], rows: tf.Tensor | None
) -> keras.Variable:
    """Without `rows`, a table of zeros to load into."""

    def initial(*_: Any, **__: Any) -> tf.Tensor:
        return tf.zeros(shape, tf.uint8) if rows is None else rows

    table = keras.Variable(initial, shape, "uint8", False, autocast=False, name="embeddings")
    compat.add_to_variables(layer, table)
    return table
