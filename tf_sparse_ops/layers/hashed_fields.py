"""Every categorical feature of a model in one hashed pool."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._keras import Shape, serializable
from tf_sparse_ops.layers.tables import PaddingId, TableLayer, pool_shape
from tf_sparse_ops.ops.hashed_bag import checked_hash
from tf_sparse_ops.ops.hashed_fields import hashed_fields


@serializable
class HashedFields(TableLayer):
    """Embeds `F` categorical features with one pool and one kernel call, as `[B, F, output_dim]`.

    It takes `[B, F]` ids, or a list of features, or a dict of them in sorted key order. A feature
    is `[B]`, or dense, ragged or sparse bags `[B, L]`, of integers or strings. Field `f` is
    `hashed_embedding_bag` with `seed + f`, so equal values in two fields have unrelated vectors.

    >>> features = {"tags": tf.ragged.constant([["new", "red"], []]), "user": tf.constant([7, 9])}
    >>> tso.layers.HashedFields(size=10_000, output_dim=16)(features).shape
    TensorShape([2, 2, 16])

    The arguments are those of `HashedEmbeddingBag`, and the hash is always `"mix"`.
    """

    config_names = ("size", "block_size", "seed")

    def __init__(
        self,
        size: int,
        output_dim: int,
        combiner: str = "sum",
        block_size: int | None = None,
        padding_id: PaddingId = None,
        seed: int = 0,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        num_shards: int = 1,
        **kwargs: Any,
    ) -> None:
        shape = pool_shape(size, output_dim, block_size)
        options = embeddings_initializer, embeddings_regularizer, embeddings_constraint
        super().__init__(shape, output_dim, combiner, padding_id, options, num_shards, **kwargs)
        self.size, self.block_size, self.seed = int(size), shape[1], checked_hash("mix", seed)[1]

    def call(self, ids: TensorLike) -> tf.Tensor:
        output = hashed_fields(
            self.embeddings,
            ids,
            dim=self.output_dim,
            combiner=self.combiner,
            padding_id=self.padding_id,
            seed=self.seed,
        )
        return tf.cast(output, self.compute_dtype)

    def compute_output_shape(self, ids_shape: Any) -> Shape:
        shapes = list(ids_shape.values()) if isinstance(ids_shape, Mapping) else ids_shape
        if isinstance(shapes[0], Sequence | tf.TensorShape):
            return (shapes[0][0], len(shapes), self.output_dim)
        return (*shapes, self.output_dim)
