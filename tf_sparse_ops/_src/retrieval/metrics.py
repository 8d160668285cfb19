"""Metrics over ranked ids."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.retrieval.ids import as_own_ids, keys_of
from tf_sparse_ops._src.stock.checks import require
from tf_sparse_ops._src.types import BagsLike, DTypeLike, TensorLike


class RankMetric(keras.metrics.Mean):
    """A mean over the queries that have a true id. Ids never pass through a float."""

    stem: str

    def __init__(
        self, k: int = 10, name: str | None = None, dtype: DTypeLike | None = None
    ) -> None:
        super().__init__(name or f"{self.stem}_at_{k}", dtype)
        self.k = arguments.integer("k", k, 1)
        self._direction = "up"  # Keras's callbacks ask this of the metric that they monitor.

    def update_state(
        self, y_true: BagsLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        """Takes the true ids, `[B]` or `[B, T]`, and the ranked ids, `[B, k or more]`."""
        ranked = as_own_ids("y_pred", y_pred)
        true = _sorted_rows(y_true, ranked)
        if ranked.shape.rank == 2 and (ranked.shape[1] or self.k) < self.k:
            raise ValueError(f"'{self.name}' needs {self.k} ranked ids, but got {ranked.shape[1]}")
        shape = tf.shape(tf.ensure_shape(ranked, [None, None]))
        message = f"`y_pred` must have shape [{{rows}}, {self.k} or more], but has shape {{shape}}"
        rows = tf.shape(true)[0]
        with require((shape[0] == rows) & (shape[1] >= self.k), message, rows=rows, shape=shape):
            ranked = keys_of(ranked[:, : self.k])

        is_new = true != tf.concat([true[:, :1] - 1, true[:, :-1]], axis=1)
        counts = tf.reduce_sum(tf.cast(is_new & (true != -1), tf.int32), axis=1)
        # Each true id is found at the first place that has it, so a repeat gains nothing.
        matches = (true[:, :, None] == ranked[:, None]) & (is_new & (true != -1))[:, :, None]
        firsts = matches & (tf.cumsum(tf.cast(matches, tf.int32), axis=2) == 1)
        hits = tf.cast(tf.reduce_any(firsts, axis=1), self.dtype)
        weights = tf.cast(counts > 0, self.dtype)
        if sample_weight is not None:
            weights *= tf.reshape(tf.cast(sample_weight, self.dtype), [-1])
        super().update_state(self._of_queries(hits, tf.maximum(counts, 1)), weights)

    def _of_queries(self, hits: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        """From `[B, k]` ones and zeros, and each query's number of true ids."""
        raise NotImplementedError

    def _ranks(self) -> tf.Tensor:
        return tf.range(1, self.k + 1, dtype=self.dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "k": self.k}


def _sorted_rows(y_true: BagsLike, ranked: tf.Tensor) -> tf.Tensor:
    if isinstance(y_true, tf.RaggedTensor):
        keys = keys_of(as_own_ids("y_true", y_true.flat_values, ranked))
        true = y_true.with_flat_values(keys).to_tensor(-1)
    else:
        true = keys_of(as_own_ids("y_true", y_true, ranked))
    true = true[:, None] if true.shape.rank == 1 else true
    arguments.check_rank("y_true", true, 2)
    return tf.sort(tf.concat([true, tf.fill([tf.shape(true)[0], 1], tf.constant(-1, "int64"))], 1))


@serializable
class HitRate(RankMetric):
    """The share of queries with a true id among their first `k`.

    >>> float(tso.metrics.HitRate(3)([[5, 9]], [[7, 5, 1]]))
    1.0

    Args:
        k: How many of the ranked ids count.
        name: By default `hit_rate_at_` and `k`.
        dtype: The type of the result.
    """

    stem = "hit_rate"

    def _of_queries(self, hits: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(hits, axis=1)


@serializable
class Recall(RankMetric):
    """The share of a query's true ids that are among its first `k`.

    >>> float(tso.metrics.Recall(3)([[5, 9]], [[7, 5, 1]]))
    0.5

    Args:
        k: How many of the ranked ids count.
        name: By default `recall_at_` and `k`.
        dtype: The type of the result.
    """

    stem = "recall"

    def _of_queries(self, hits: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(hits, axis=1) / tf.cast(counts, self.dtype)


@serializable
class NDCG(RankMetric):
    """The sum of `1 / log2(1 + rank)` over the true ids, as a share of the best possible in `k`.

    >>> round(float(tso.metrics.NDCG(3)([[5, 9]], [[7, 5, 1]])), 5)
    0.38685

    Args:
        k: How many of the ranked ids count.
        name: By default `ndcg_at_` and `k`.
        dtype: The type of the result.
    """

    stem = "ndcg"

    def _of_queries(self, hits: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        gains = 1 / tf.math.log1p(self._ranks())
        best = tf.sequence_mask(counts, self.k, self.dtype)
        return tf.reduce_sum(hits * gains, axis=1) / tf.reduce_sum(best * gains, axis=1)


@serializable
class MRR(RankMetric):
    """One over the rank of the first true id, or 0 if none is among the first `k`.

    >>> float(tso.metrics.MRR(3)([[5, 9]], [[7, 5, 1]]))
    0.5

    Args:
        k: How many of the ranked ids count.
        name: By default `mrr_at_` and `k`.
        dtype: The type of the result.
    """

    stem = "mrr"

    def _of_queries(self, hits: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(hits / self._ranks(), axis=1)
