"""Rank attention as a layer."""

from __future__ import annotations

from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable, weight_config
from tf_sparse_ops._src.limits import MAX_RANK
from tf_sparse_ops._src.ranking.functions import make_rank_offset, rank_attention
from tf_sparse_ops._src.types import (
    Constraint,
    Initializer,
    LayerOptions,
    Regularizer,
    Shape,
    TensorLike,
)


@serializable
class RankAttention(KernelLayer):
    """Mixes each item with the others on its page, through one block per pair of positions.

    Call it as `layer(x, rank_offset)`, or as `layer(x, page_ids=..., ranks=...)` to build the table
    for the batch at hand. Either way, a batch must hold whole pages.

    >>> layer = tso.layers.RankAttention(units=4)
    >>> layer(tf.ones([3, 8]), page_ids=tf.constant([5, 5, 6]), ranks=tf.constant([1, 2, 1])).shape
    TensorShape([3, 4])

    Args:
        units: The width of the output.
        max_rank: The number of positions that take part.
        kernel_initializer: As in `keras.layers.Dense`, for the `[max_rank^2 * F, units]` kernel.
        kernel_regularizer: Likewise.
        kernel_constraint: Likewise.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[N, F]` floats.
        rank_offset: `[N, 2 max_rank + 1]`, as from `make_rank_offset`.
        page_ids: `[N]` integers or strings, in place of `rank_offset`.
        ranks: `[N]` positions, from 1, with `page_ids`.

    Returns:
        `[N, units]`.
    """

    def __init__(
        self,
        units: int,
        max_rank: int = 3,
        kernel_initializer: Initializer = "glorot_uniform",
        kernel_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.units = arguments.integer("units", units, 1)
        self.max_rank = arguments.integer("max_rank", max_rank, 1, MAX_RANK)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 2 or input_shape[1] is None:
            raise ValueError(f"`x` must have shape [N, F] with F known, but has {input_shape}")
        self.kernel = self.add_weight(
            name="kernel",
            shape=(self.max_rank**2 * input_shape[1], self.units),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
        )

    def call(
        self,
        x: TensorLike,
        rank_offset: TensorLike | None = None,
        *,
        page_ids: TensorLike | None = None,
        ranks: TensorLike | None = None,
    ) -> tf.Tensor:
        if not (page_ids is None) == (ranks is None) == (rank_offset is not None):
            raise ValueError("Pass either `rank_offset`, or both `page_ids` and `ranks`")
        if rank_offset is None:
            rank_offset = make_rank_offset(page_ids, ranks, self.max_rank)
        return rank_attention(x, rank_offset, self.kernel, self.max_rank)

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (x_shape[0], self.units)

    def get_config(self) -> dict[str, Any]:
        own = {"units": self.units, "max_rank": self.max_rank}
        return {**super().get_config(), **own, **weight_config(self, "kernel")}
