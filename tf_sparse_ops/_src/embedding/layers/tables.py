"""What the layers that look ids up in a table share."""

from __future__ import annotations

from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments, row_pieces, stores
from tf_sparse_ops._src.compat import add_to_checkpoints, add_to_variables
from tf_sparse_ops._src.embedding.layers import initial_rows
from tf_sparse_ops._src.embedding.layers.packing import PackingLayer, add_packed, packed_rows
from tf_sparse_ops._src.embedding.layers.padding_mask import PaddingMask
from tf_sparse_ops._src.embedding.packed_table import PackedTable
from tf_sparse_ops._src.embedding.specs import COMBINERS, Packing, shard_spans
from tf_sparse_ops._src.kernel_layer import weight_config
from tf_sparse_ops._src.limits import MAX_TABLE_ROWS
from tf_sparse_ops._src.tables import Loaded, Shard, TableRecord
from tf_sparse_ops._src.types import LayerOptions, Shape, TensorLike

PaddingId = int | str | bytes | None


def pool_shape(size: int, output_dim: int, block_size: int | None) -> tuple[int, int]:
    """`size` weights in whole blocks, by default the largest that leave a vector two hashes."""
    if block_size is None:
        output_dim = arguments.integer("output_dim", output_dim, 1)
        block_size = max((block for block in (2, 4, 8, 16) if 2 * block <= output_dim), default=1)
    block_size = arguments.integer("block_size", block_size, 1)
    size = arguments.integer("size", size, 1, MAX_TABLE_ROWS * block_size)
    return -(-size // block_size), block_size


def add_shard(
    layer: keras.Layer,
    table: TableRecord,
    initializer: Any,
    shape: tuple[int, int],
    dtype: str,
    trainable: bool = True,
) -> Shard:
    """`add_weight` would drop the present name scope from the path."""
    # An autocast would copy the whole table.
    shard = Shard(initializer, shape, dtype, trainable, autocast=False, name="embeddings")
    shard.table = table
    add_to_variables(layer, shard)
    return shard


def as_padding_id(padding_id: PaddingId) -> int | str | None:
    if isinstance(padding_id, bytes):
        return padding_id.decode()  # A config cannot hold bytes.
    if padding_id is None or isinstance(padding_id, str):
        return padding_id
    return arguments.hashed_id("padding_id", padding_id)


class TableLayer(PackingLayer):
    """A layer whose table is read in place and gets a sparse gradient.

    `embeddings` is one weight, or with `num_shards` above 1 a list of them. Packed, it is one.
    """

    _is_pool = True

    def __init__(
        self,
        table_shape: tuple[int, int],
        output_dim: int,
        combiner: str,
        padding_id: PaddingId,
        weight_options: tuple[Any, Any, Any],
        num_shards: int,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self._table_shape, self._record = table_shape, TableRecord()
        self.num_shards = arguments.integer("num_shards", num_shards, 1, table_shape[0])
        self.output_dim = arguments.integer("output_dim", output_dim, 1)
        self.combiner = arguments.choice("combiner", combiner, COMBINERS)
        self.padding_id = as_padding_id(padding_id)
        initializer, regularizer, constraint = weight_options
        self.embeddings_initializer = keras.initializers.get(initializer)
        self.embeddings_regularizer = keras.regularizers.get(regularizer)
        self.embeddings_constraint = keras.constraints.get(constraint)

    def build(self, input_shape: Any = None) -> None:
        if self.built:
            return
        self._choose_packing()
        if self._bits:
            self._add_packed(self._bits, None)
            return
        rows, count = self._table_shape[0], self.num_shards
        if count == 1:
            self.embeddings = self._add_rows(range(rows))
            return
        shards = []
        for shard, span in enumerate(shard_spans(rows, count)):
            # The path still ends in "embeddings", so one pattern picks an optimizer for them all.
            with keras.name_scope(f"shard_{shard}"):
                shards.append(self._add_rows(span))
            # `tf.train.Checkpoint` does not look inside a layer's lists.
            add_to_checkpoints(self, shards[-1], f"shard_{shard}")
        self.embeddings = shards

    def _initializer_of(self, span: range) -> Any:
        whole, rows = self.embeddings_initializer, self._table_shape[0]
        return initial_rows.in_place(initial_rows.for_shard(whole, span, rows))

    def _add_rows(self, span: range) -> keras.Variable:
        shape, initializer = (len(span), self._table_shape[1]), self._initializer_of(span)
        table = add_shard(self, self._record, initializer, shape, self.variable_dtype)
        table.regularizer = self.embeddings_regularizer
        table.constraint = self.embeddings_constraint
        return table

    def _shards(self) -> list[keras.Variable]:
        return list(self.embeddings) if isinstance(self.embeddings, list) else [self.embeddings]

    def _packing(self, bits: int) -> Packing:
        return Packing.of_pool(bits, *self._table_shape) if self._is_pool else Packing(bits)

    def _add_packed(self, bits: int, rows: tf.Tensor | None) -> None:
        shape = self._packing(bits).packed_shape(*self._table_shape)
        self.embeddings = add_packed(self, shape, rows)

    def _pack(self, bits: int, *, as_zeros: bool) -> list[keras.Variable]:
        shards, owner = self._shards(), f"The table of '{self.name}'"
        rows = None if as_zeros else packed_rows(shards, self._packing(bits), owner)
        with keras.name_scope(self.name, override_parent=self.path.rpartition("/")[0] or None):
            self._add_packed(bits, rows)
        return shards

    def _table(self) -> Any:
        """What the bags read."""
        self._note_read()
        if not self._bits:
            return self.embeddings
        return PackedTable.of(self.embeddings, self._packing(self._bits), self._table_shape[1])

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        self._save_packing(store)
        self._save_notes(store)

    def _load_entries(self, entries: dict[str, Any]) -> None:
        self._record.loaded = Loaded()
        notes = self._take_notes(entries)
        if entries:
            self._load_notes(notes)
        entries = self._load_packing(entries)
        arrays, shards = stores.numbered(entries), self._shards() if self.built else []
        # A subclass may have further weights, which Keras loads by their places.
        if not (shards and len(shards) == len(self.variables) and row_pieces.load(shards, arrays)):
            super()._load_entries(entries)
            arrays = shards
        self._record.loaded = Loaded(notes.get("tags", ()), row_pieces.sizes_of(arrays))

    def _saved_notes(self) -> dict[str, Any]:
        return super()._saved_notes() | {"tags": self._record.tags_to_save()}

    def _check_checkpoint_has(self, name: str) -> None:
        is_whole = self.num_shards == 1
        if not self._bits and name == ("shard_0" if is_whole else "embeddings"):
            raise ValueError(
                f"The checkpoint has the table of '{self.name}' in other shards than its "
                f"`num_shards` = {self.num_shards}, which a plain `tf.train.Checkpoint` cannot "
                "restore. Restore it with the old `num_shards`, and save it with `tso.checkpoint`."
            )

    def get_config(self) -> dict[str, Any]:
        names = "output_dim", "combiner", "padding_id", "num_shards"
        own = {name: getattr(self, name) for name in names}
        return {**super().get_config(), **own, **weight_config(self, "embeddings")}


class BagLayer(TableLayer):
    """A table layer that is called as `layer(ids, offsets=None, per_id_weights=None)`."""

    def _refuse_one_bag(self, ids: Any, offsets: TensorLike | None) -> None:
        is_list = tf.TensorShape(getattr(ids, "shape", None)).rank == 1
        if is_list and offsets is None and self.combiner != "single":
            self._refuse(
                f"`ids` has shape {tuple(ids.shape)}, so '{self.name}' would pool the whole batch "
                'into one vector. For one id in each example, pass `combiner="single"`, or give '
                "`ids` the shape [B, 1]. For bags in one list, pass `offsets`."
            )

    def compute_mask(self, inputs: TensorLike, previous_mask: Any = None) -> TensorLike | None:
        if self.combiner != "single" or self.padding_id is None:
            return None
        return PaddingMask(self.padding_id)(inputs)

    def compute_output_spec(self, ids: keras.KerasTensor, *args: Any, **kwargs: Any) -> Any:
        output = super().compute_output_spec(ids, *args, **kwargs)
        # Keras traces a ragged input as a dense one.
        ragged = getattr(ids, "ragged", False) and len(output.shape) > 2
        return keras.KerasTensor(output.shape, output.dtype, ragged=ragged)

    def compute_output_shape(self, ids_shape: Shape, offsets_shape: Shape | None = None) -> Shape:
        bags = offsets_shape or (ids_shape if self.combiner == "single" else ids_shape[:-1])
        return (*bags, self.output_dim)
