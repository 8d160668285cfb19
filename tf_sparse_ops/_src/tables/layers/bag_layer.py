"""What the layers that have one table share."""

from __future__ import annotations

from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments, stores
from tf_sparse_ops._src.kernel_layer import weight_config
from tf_sparse_ops._src.limits import MAX_TABLE_ROWS
from tf_sparse_ops._src.table_records import Loaded
from tf_sparse_ops._src.tables.config import PaddingId, as_padding_id
from tf_sparse_ops._src.tables.layers.padding_mask import PaddingMask
from tf_sparse_ops._src.tables.layers.table_layer import TableLayer
from tf_sparse_ops._src.tables.specs import COMBINERS, Reader
from tf_sparse_ops._src.tables.storage import initial_rows
from tf_sparse_ops._src.tables.storage.rows import Layout
from tf_sparse_ops._src.tables.storage.table import StoredTable
from tf_sparse_ops._src.types import LayerOptions, Shape, TensorLike

_NAME = "embeddings"


def pool_shape(size: int, output_dim: int, block_size: int | None) -> tuple[int, int]:
    """`size` weights in whole blocks, by default the largest that leave a vector two hashes."""
    if block_size is None:
        output_dim = arguments.integer("output_dim", output_dim, 1)
        block_size = max((block for block in (2, 4, 8, 16) if 2 * block <= output_dim), default=1)
    block_size = arguments.integer("block_size", block_size, 1)
    size = arguments.integer("size", size, 1, MAX_TABLE_ROWS * block_size)
    return -(-size // block_size), block_size


class OneTableLayer(TableLayer):
    """`embeddings` is one weight, or a list of shards if there are several."""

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
        super().__init__(**kwargs)
        self._table_shape = table_shape
        self.num_shards = arguments.integer("num_shards", num_shards, 1, table_shape[0])
        self.output_dim = arguments.integer("output_dim", output_dim, 1)
        self.combiner = arguments.choice("combiner", combiner, COMBINERS)
        self.padding_id = as_padding_id(padding_id)
        initializer, regularizer, constraint = weight_options
        self.embeddings_initializer = keras.initializers.get(initializer)
        self.embeddings_regularizer = keras.regularizers.get(regularizer)
        self.embeddings_constraint = keras.constraints.get(constraint)

    def _initializer_of(self, span: range) -> Any:
        return initial_rows.for_shard(self.embeddings_initializer, span, self._table_shape[0])

    def _make_tables(self, bits: int) -> dict[str, StoredTable]:
        layout = Layout(
            *self._table_shape,
            self.num_shards,
            tf.as_dtype(self.variable_dtype),
            self._initializer_of,
            regularizer=self.embeddings_regularizer,
            constraint=self.embeddings_constraint,
            is_pool=self._is_pool,
        )
        return {_NAME: StoredTable(f"table of '{self.name}'", layout, bits)}

    def _attributes_of(self, name: str, table: StoredTable) -> dict[str, keras.Variable]:
        shards = table.rows.variables
        if len(shards) == 1:
            return {_NAME: shards[0]}
        # `tf.train.Checkpoint` does not look inside a layer's lists.
        return {f"shard_{number}": shard for number, shard in enumerate(shards)}

    def _own_variables(self) -> None:
        super()._own_variables()
        if len(shards := self._state.tables[_NAME].rows.variables) > 1:
            self.embeddings = list(shards)

    def _scope_of(self, name: str) -> keras.name_scope:
        return keras.name_scope(self.name, override_parent=self.path.rpartition("/")[0] or None)

    def _reader(self) -> Reader:
        self._note_read()
        return self._state.tables[_NAME].rows.reader()

    def _save_tables(self, store: Any) -> None:
        keras.Layer.save_own_variables(self, store)

    def _load_tables(self, entries: dict[str, Any], tags: dict[str, list[str]]) -> None:
        table = self._state.tables[_NAME]
        if len(self.variables) == len(table.rows.variables):
            table.load(stores.numbered(entries), {}, tags.get(_NAME, ()))
        else:  # A subclass has further weights, which Keras loads by their places.
            keras.Layer.load_own_variables(self, entries)
            table.record.note_loaded(Loaded(tags.get(_NAME, ())))

    def _check_checkpoint_has(self, name: str) -> None:
        if not self._bits and name == ("shard_0" if self.num_shards == 1 else _NAME):
            raise ValueError(
                f"The checkpoint has the table of '{self.name}' in other shards than its "
                f"`num_shards` = {self.num_shards}, which a plain `tf.train.Checkpoint` cannot "
                "restore. Restore it with the old `num_shards`, and save it with `tso.checkpoint`."
            )

    def get_config(self) -> dict[str, Any]:
        names = "output_dim", "combiner", "padding_id", "num_shards"
        own = {name: getattr(self, name) for name in names}
        return {**super().get_config(), **own, **weight_config(self, "embeddings")}


class BagLayer(OneTableLayer):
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
