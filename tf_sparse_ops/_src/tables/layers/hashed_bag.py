"""The hashed embedding bag as a layer."""

from __future__ import annotations

from typing import Unpack

import tensorflow as tf

from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.tables.config import PaddingId
from tf_sparse_ops._src.tables.hashed_bag import checked_hash, hashed_embedding_bag
from tf_sparse_ops._src.tables.layers.bag_layer import BagLayer, pool_shape
from tf_sparse_ops._src.tables.layers.id_kinds import IdKinds, unmatched_padding
from tf_sparse_ops._src.types import (
    BagsLike,
    Constraint,
    Initializer,
    LayerOptions,
    Regularizer,
    TensorLike,
)


@serializable
class HashedEmbeddingBag(BagLayer):
    """Embeds and pools bags of ids with no vocabulary, out of a pool of `size` weights.

    Its gradient is sparse.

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
        num_shards: How many weights the rows are divided among, for several parameter servers.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        ids: The bags, in any form that `hashed_embedding_bag` takes, such as `[B, L]`.
        offsets: `[B]`: where each bag starts, if `ids` is 1-D.
        per_id_weights: A factor for each id, in the layout of `ids`.

    Returns:
        `[B, output_dim]`, or with `"single"` a vector for each id.
    """

    config_names = ("size", "block_size", "hash", "seed")

    def __init__(
        self,
        size: int,
        output_dim: int,
        combiner: str = "sum",
        block_size: int | None = None,
        padding_id: PaddingId = None,
        hash: str = "mix",
        seed: int = 0,
        embeddings_initializer: Initializer = "uniform",
        embeddings_regularizer: Regularizer = None,
        embeddings_constraint: Constraint = None,
        num_shards: int = 1,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        hash, seed = checked_hash(hash, seed)
        shape = pool_shape(
            size, output_dim, 1 if block_size is None and hash == "linear" else block_size
        )
        options = embeddings_initializer, embeddings_regularizer, embeddings_constraint
        super().__init__(shape, output_dim, combiner, padding_id, options, num_shards, **kwargs)
        self.size, self.block_size, self.hash, self.seed = int(size), shape[1], hash, seed
        self._state.kinds = IdKinds(is_shared=True)

    def call(
        self,
        ids: BagsLike,
        offsets: TensorLike | None = None,
        per_id_weights: BagsLike | None = None,
    ) -> tf.Tensor | tf.RaggedTensor:
        self._refuse_one_bag(ids, offsets)
        if fault := unmatched_padding(self.padding_id, ids):
            self._refuse(fault)
        with self._state.kinds.meeting({"`ids`": ids}):
            output = hashed_embedding_bag(
                self._reader(),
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
