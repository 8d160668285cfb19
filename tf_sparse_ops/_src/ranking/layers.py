"""Rank attention as a layer."""

from __future__ import annotations

from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat.layers import get_keras_mask
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable, weight_config
from tf_sparse_ops._src.limits import MAX_RANK
from tf_sparse_ops._src.ranking.functions import make_rank_offset, rank_attention
from tf_sparse_ops._src.ranking.pages import attend_within_pages, ranks_of_whole_pages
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

    Call it as `layer(x)` on `[B, L, F]`, a page in each row, which no batching can cut. It also
    takes items as `[N, F]`, with `rank_offset` or with `page_ids` and `ranks`. Then each batch must
    hold whole pages, and one whose ranks are not 1 to n is an error.

    >>> layer = tso.layers.RankAttention(units=4)
    >>> layer(tf.ones([2, 3, 8]), mask=tf.sequence_mask([3, 1])).shape
    TensorShape([2, 3, 4])
    >>> layer(tf.ones([3, 8]), page_ids=tf.constant([5, 5, 6]), ranks=tf.constant([1, 2, 1])).shape
    TensorShape([3, 4])

    Args:
        units: The width of the output.
        max_rank: The number of positions that take part.
        kernel_initializer: As in `keras.layers.Dense`, for the `[max_rank^2 * F, units]` kernel.
        kernel_regularizer: Likewise.
        kernel_constraint: Likewise.
        allow_gaps: Whether a page of `page_ids` may lack some ranks, and a page with no `ranks` may
            be longer than `max_rank`.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: `[B, L, F]` or `[N, F]` floats.
        rank_offset: For `[N, F]`: `[N, 2 max_rank + 1]`, as from `make_rank_offset`.
        page_ids: For `[N, F]`: `[N]` integers or strings, in place of `rank_offset`.
        ranks: Positions, from 1: `[N]` with `page_ids`, or `[B, L]`, where item `l` has rank
            `l + 1` by default. An item whose rank is not in `[1, max_rank]` takes no part.
        mask: `[B, L]`: false for an absent item. By default the Keras mask of `x`.

    Returns:
        `[B, L, units]` or `[N, units]`, with zeros for an item that takes no part.
    """

    config_names = ("units", "max_rank", "allow_gaps")

    def __init__(
        self,
        units: int,
        max_rank: int = 3,
        kernel_initializer: Initializer = "glorot_uniform",
        kernel_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        *,
        allow_gaps: bool = False,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        # It casts for itself, since an older Keras's cast drops the mask.
        super().__init__(**kwargs | {"autocast": False})
        self.units = arguments.integer("units", units, 1)
        self.max_rank = arguments.integer("max_rank", max_rank, 1, MAX_RANK)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.allow_gaps = bool(allow_gaps)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) not in (2, 3) or input_shape[-1] is None:
            raise ValueError(
                f"`x` must have shape [B, L, F] or [N, F] with F known, but has {input_shape}"
            )
        self.kernel = self.add_weight(
            name="kernel",
            shape=(self.max_rank**2 * input_shape[-1], self.units),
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
        mask: TensorLike | None = None,
    ) -> tf.Tensor:
        if isinstance(x, tf.RaggedTensor):
            raise TypeError(
                "`x` is ragged. Pass `x.to_tensor()` and `mask=tf.sequence_mask(x.row_lengths())`."
            )
        # Keras fills `mask` in only where `x` is the one tensor of the call.
        carried, x = get_keras_mask(x), tf.cast(arguments.as_floats("x", x), self.compute_dtype)
        kernel = tf.cast(self.kernel, self.compute_dtype)
        if x.shape.rank == 3:
            if rank_offset is not None or page_ids is not None:
                raise ValueError(
                    "`x` of shape [B, L, F] has a page in each row, so it takes no `rank_offset` "
                    "or `page_ids`. Pass `ranks=` and `mask=` by keyword."
                )
            mask = carried if mask is None else mask
            return attend_within_pages(x, ranks, mask, kernel, self.max_rank, self.allow_gaps)

        advice = "`x` of shape [B, L, F]. In [N, F], give an absent item the rank 0."
        if mask is not None and mask is not carried:
            raise ValueError(f"`mask` needs {advice}")
        if carried is not None:
            self._refuse(f"`x` carries a Keras mask, which needs {advice}")
        if not (page_ids is None) == (ranks is None) == (rank_offset is not None):
            raise ValueError(
                "Pass either `rank_offset`, or both `page_ids` and `ranks`, or `x` as [B, L, F]"
            )
        if rank_offset is None:
            ranks = ranks if self.allow_gaps else ranks_of_whole_pages(page_ids, ranks)
            rank_offset = make_rank_offset(page_ids, ranks, self.max_rank)
        return rank_attention(x, rank_offset, kernel, self.max_rank)

    def compute_mask(self, x: tf.Tensor, previous_mask: tf.Tensor | None) -> tf.Tensor | None:
        if previous_mask is None or len(x.shape) != 3:
            return None
        is_bool = previous_mask.dtype == "bool"
        return previous_mask if is_bool else keras.ops.cast(previous_mask, "bool")

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (*x_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | weight_config(self, "kernel")

    @classmethod
    def _upgraded_from_0_2(cls, config: dict[str, Any]) -> dict[str, Any]:
        return {"allow_gaps": True} | config
