"""The plain embedding bag as a layer."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.limits import MAX_TABLE_ROWS
from tf_sparse_ops._src.tables.embedding_bag import embedding_bag
from tf_sparse_ops._src.tables.layers.bag_layer import BagLayer
from tf_sparse_ops._src.types import (
    BagsLike,
    Constraint,
    Initializer,
    LayerOptions,
    Regularizer,
    TensorLike,
)


@serializable
class EmbeddingBag(BagLayer):
    """Looks ids up in a table with a row for each, and pools each bag.

    Its gradient is sparse.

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
        weights: `[input_dim, output_dim]`: rows to start from. They stay out of the config.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        ids: The bags, in any form that `embedding_bag` takes, such as `[B, L]`.
        offsets: `[B]`: where each bag starts, if `ids` is 1-D.
        per_id_weights: A factor for each id, in the layout of `ids`.

    Returns:
        `[B, output_dim]`, or with `"single"` a vector for each id.
    """

    config_names = ("input_dim",)
    _is_pool = False

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        combiner: str = "sum",
        padding_id: int | None = None,
        embeddings_initializer: Initializer = "uniform",
        embeddings_regularizer: Regularizer = None,
        embeddings_constraint: Constraint = None,
        num_shards: int = 1,
        *,
        weights: TensorLike | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        input_dim = arguments.integer("input_dim", input_dim, 1, MAX_TABLE_ROWS)
        if padding_id is not None:  # Only a hashed table takes a string.
            padding_id = arguments.int64("padding_id", padding_id)
        options = embeddings_initializer, embeddings_regularizer, embeddings_constraint
        super().__init__(
            (input_dim, output_dim), output_dim, combiner, padding_id, options, num_shards, **kwargs
        )
        self.input_dim = input_dim
        self._given_rows = None if weights is None else _as_matrix(weights, (input_dim, output_dim))
        if weights is not None:
            self.build()
            self._given_rows = None

    def _initializer_of(self, span: range) -> Any:
        if (rows := self._given_rows) is None:
            return super()._initializer_of(span)
        return lambda shape, dtype: tf.cast(rows[span.start : span.stop], dtype)

    def call(
        self,
        ids: BagsLike,
        offsets: TensorLike | None = None,
        per_id_weights: BagsLike | None = None,
    ) -> tf.Tensor | tf.RaggedTensor:
        self._refuse_one_bag(ids, offsets)
        output = embedding_bag(
            self._reader(),
            ids,
            offsets,
            combiner=self.combiner,
            per_id_weights=per_id_weights,
            padding_id=self.padding_id,
        )
        return tf.cast(output, self.compute_dtype)


def _as_matrix(weights: Any, shape: tuple[int, int]) -> npt.NDArray[Any]:
    """Like `Embedding`, it takes the matrix in a list of one too."""
    is_wrapped = (
        isinstance(weights, list | tuple) and len(weights) == 1 and np.ndim(weights[0]) == 2
    )
    matrix = np.asarray(weights[0] if is_wrapped else weights)
    if matrix.shape != shape:
        raise ValueError(f"`weights` must have shape {shape}, but has shape {matrix.shape}")
    return matrix
