"""The hashed embedding bag as a layer."""

import math
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._keras import KernelLayer, Shape, serializable, weight_config
from tf_sparse_ops.ops.bags import COMBINERS, as_ids, as_padding
from tf_sparse_ops.ops.hashed_bag import checked_hash, hashed_embedding_bag


@serializable
class HashedEmbeddingBag(KernelLayer):
    """Embeds and pools bags of ids with no vocabulary, out of a pool of `size` weights.

    Call it as `layer(ids, offsets=None, per_id_weights=None)`, with the bags in any form that
    `hashed_embedding_bag` takes. Its gradient is always sparse.

    >>> layer = tso.layers.HashedEmbeddingBag(size=10_000, output_dim=16)
    >>> layer(tf.constant([[3, 2**40], [-5, 3]])).shape
    TensorShape([2, 16])

    Args:
        size: The number of weights in the pool, rounded up to whole blocks.
        output_dim: The width of a vector.
        combiner: `"sum"`, `"mean"`, `"sqrtn"`, `"max"`, or `"single"` for no pooling.
        block_size: How many columns one hash gives. By default 1 for the linear hash, and
            otherwise the largest power of two up to 16 that leaves a vector two hashes.
        padding_id: An integer or string id to skip. With `"single"` it also makes a Keras mask.
        hash: `"mix"` or `"linear"`.
        seed: Picks one of many independent `"mix"` hashes.
        embeddings_initializer: As in `keras.layers.Embedding`.
        embeddings_regularizer: Likewise. It touches the whole pool at every step.
        embeddings_constraint: Likewise. It touches the whole pool at every step.
    """

    index_arguments = ("ids", "offsets")

    def __init__(
        self,
        size: int,
        output_dim: int,
        combiner: str = "sum",
        block_size: int | None = None,
        padding_id: int | str | bytes | None = None,
        hash: str = "mix",
        seed: int = 0,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.size = arguments.integer("size", size, 1, 2**63 - 1)
        self.output_dim = arguments.integer("output_dim", output_dim, 1)
        self.combiner = arguments.choice("combiner", combiner, COMBINERS)
        self.hash, self.seed = checked_hash(hash, seed)
        if block_size is None:
            halves = [block for block in (2, 4, 8, 16) if 2 * block <= self.output_dim]
            block_size = 1 if self.hash == "linear" else max(halves, default=1)
        self.block_size = arguments.integer("block_size", block_size, 1)
        if isinstance(padding_id, bytes):
            padding_id = padding_id.decode()  # A config cannot hold bytes.
        if padding_id is not None and not isinstance(padding_id, str):
            padding_id = arguments.integer("padding_id", padding_id, -(2**63), 2**63 - 1)
        self.padding_id = padding_id
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = keras.constraints.get(embeddings_constraint)

    def build(self, input_shape: Shape | None = None) -> None:
        if self.built:
            return
        rows = math.ceil(self.size / self.block_size)
        self.embeddings = self.add_weight(
            name="embeddings",
            shape=(arguments.integer("size / block_size", rows, 1, 2**32 - 1), self.block_size),
            initializer=self.embeddings_initializer,
            regularizer=self.embeddings_regularizer,
            constraint=self.embeddings_constraint,
            autocast=False,  # A cast would copy the whole pool.
        )

    def call(
        self,
        ids: TensorLike,
        offsets: TensorLike | None = None,
        per_id_weights: TensorLike | None = None,
    ) -> TensorLike:
        output = hashed_embedding_bag(
            self.embeddings,
            ids,
            offsets,
            dim=self.output_dim,
            combiner=self.combiner,
            per_id_weights=per_id_weights,
            padding_id=self.padding_id,
            hash=self.hash,
            seed=self.seed,
        )
        return tf.cast(output, self.compute_dtype)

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

    def get_config(self) -> dict[str, Any]:
        names = ("size", "output_dim", "combiner", "block_size", "padding_id", "hash", "seed")
        own = {name: getattr(self, name) for name in names}
        return {**super().get_config(), **own, **weight_config(self, "embeddings")}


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
