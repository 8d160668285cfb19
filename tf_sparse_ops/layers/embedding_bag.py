"""The plain embedding bag as a layer."""

from typing import Any

import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._keras import serializable
from tf_sparse_ops.layers.tables import BagLayer
from tf_sparse_ops.ops.embedding_bag import embedding_bag


@serializable
class EmbeddingBag(BagLayer):
    """Looks ids up in a table with a row for each, and pools each bag.

    Call it as `layer(ids, offsets=None, per_id_weights=None)`, with the bags in any form that
    `embedding_bag` takes. Its gradient is sparse.

    >>> tso.layers.EmbeddingBag(100, 16, "mean")(tf.ragged.constant([[3, 7], [], [99]])).shape
    TensorShape([3, 16])

    Args:
        input_dim: The number of rows: ids are in `[0, input_dim)`.
        output_dim: The width of a row.
        combiner: `"sum"`, `"mean"`, `"sqrtn"`, `"max"`, or `"single"` for no pooling.
        padding_id: An id to skip, which need not be a row. With `"single"` it makes a Keras mask.
        embeddings_initializer: As in `keras.layers.Embedding`.
        embeddings_regularizer: Likewise. It touches the whole table at every step.
        embeddings_constraint: Likewise. It touches the whole table at every step.
        num_shards: How many weights the rows are divided among, for several parameter servers.
    """

    config_names = ("input_dim",)

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        combiner: str = "sum",
        padding_id: int | None = None,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        num_shards: int = 1,
        **kwargs: Any,
    ) -> None:
        input_dim = arguments.integer("input_dim", input_dim, 1, 2**32 - 1)
        if padding_id is not None:  # Only a hashed table takes a string.
            padding_id = arguments.int64("padding_id", padding_id)
        options = embeddings_initializer, embeddings_regularizer, embeddings_constraint
        super().__init__(
            (input_dim, output_dim), output_dim, combiner, padding_id, options, num_shards, **kwargs
        )
        self.input_dim = input_dim

    def call(
        self,
        ids: TensorLike,
        offsets: TensorLike | None = None,
        per_id_weights: TensorLike | None = None,
    ) -> TensorLike:
        output = embedding_bag(
            self.embeddings,
            ids,
            offsets,
            combiner=self.combiner,
            per_id_weights=per_id_weights,
            padding_id=self.padding_id,
        )
        return tf.cast(output, self.compute_dtype)
