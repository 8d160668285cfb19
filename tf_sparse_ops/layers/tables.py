"""What the layers that look ids up in a table share."""

from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._keras import KernelLayer, Shape, serializable, weight_config
from tf_sparse_ops.ops.bags import COMBINERS, as_ids, as_padding

PaddingId = int | str | bytes | None


def pool_shape(size: int, output_dim: int, block_size: int | None) -> tuple[int, int]:
    """`size` weights in whole blocks, by default the largest that leave a vector two hashes."""
    if block_size is None:
        output_dim = arguments.integer("output_dim", output_dim, 1)
        block_size = max((block for block in (2, 4, 8, 16) if 2 * block <= output_dim), default=1)
    block_size = arguments.integer("block_size", block_size, 1)
    size = arguments.integer("size", size, 1, (2**32 - 1) * block_size)
    return -(-size // block_size), block_size


class TableLayer(KernelLayer):
    """A layer whose one weight, `embeddings`, is read in place and gets a sparse gradient."""

    index_arguments = ("ids", "offsets")

    def __init__(
        self,
        table_shape: tuple[int, int],
        output_dim: int,
        combiner: str,
        padding_id: PaddingId,
        weight_options: tuple[Any, Any, Any],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self._table_shape = table_shape
        self.output_dim = arguments.integer("output_dim", output_dim, 1)
        self.combiner = arguments.choice("combiner", combiner, COMBINERS)
        if isinstance(padding_id, bytes):
            padding_id = padding_id.decode()  # A config cannot hold bytes.
        if padding_id is not None and not isinstance(padding_id, str):
            padding_id = arguments.integer("padding_id", padding_id, -(2**63), 2**63 - 1)
        self.padding_id = padding_id
        initializer, regularizer, constraint = weight_options
        self.embeddings_initializer = keras.initializers.get(initializer)
        self.embeddings_regularizer = keras.regularizers.get(regularizer)
        self.embeddings_constraint = keras.constraints.get(constraint)

    def build(self, input_shape: Any = None) -> None:
        if self.built:
            return
        self.embeddings = self.add_weight(
            name="embeddings",
            shape=tuple(self._table_shape),
            initializer=self.embeddings_initializer,
            regularizer=self.embeddings_regularizer,
            constraint=self.embeddings_constraint,
            autocast=False,  # A cast would copy the whole table.
        )

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("output_dim", "combiner", "padding_id")}
        return {**super().get_config(), **own, **weight_config(self, "embeddings")}


class BagLayer(TableLayer):
    """A table layer that is called as `layer(ids, offsets=None, per_id_weights=None)`."""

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


@serializable
class PaddingMask(keras.Operation):
    """True for each id that is no padding. Keras's own comparison takes no strings."""

    def __init__(self, padding_id: int | str, name: str | None = None) -> None:
        super().__init__(name=name)
        self.padding_id = padding_id

    def call(self, ids: TensorLike) -> TensorLike:
        if isinstance(ids, tf.RaggedTensor):
            return ids.with_flat_values(self.call(ids.flat_values))
        if isinstance(ids, tf.SparseTensor):
            kept = tf.sparse.reorder(ids.with_values(self.call(ids.values)))
            return tf.ensure_shape(tf.sparse.to_dense(kept), ids.shape)
        return tf.not_equal(tf.cast(as_ids("ids", ids), tf.int64), as_padding(self.padding_id))

    def get_config(self) -> dict[str, Any]:
        return {"padding_id": self.padding_id, "name": self.name}
