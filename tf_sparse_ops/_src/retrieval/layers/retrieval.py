"""The loss and the search of a retrieval model, as a layer."""

from __future__ import annotations

from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat.layers import get_keras_mask, readers_of
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable
from tf_sparse_ops._src.retrieval import functions
from tf_sparse_ops._src.retrieval.ids import as_own_ids, ids_at, keys_of, rows_of, rows_of_targets
from tf_sparse_ops._src.retrieval.layers.catalogue import Catalogue
from tf_sparse_ops._src.retrieval.layers.places import Places, Sequences, places_of
from tf_sparse_ops._src.stock.checks import with_shape
from tf_sparse_ops._src.stock.segments import take
from tf_sparse_ops._src.tensors import num_rows
from tf_sparse_ops._src.types import BagsLike, LayerOptions

_NO_MASK = (
    "`queries` has rank 3 and no Keras mask, so the end of each sequence is not known. Operators "
    "and `keras.ops` drop a mask: write `keras.layers.Add()([x, y])` for `x + y`. If there is no "
    "padding, end with `keras.layers.Masking()`. For one query in each example, give `[B, D]`."
)


@serializable
class Retrieval(KernelLayer):
    """Gives the best `k` items for each query. With `targets`, it also adds their softmax loss.

    So a model that ends in it is compiled with no `loss`, and with `tso.metrics`.

    >>> queries, items = tf.constant([[1.0], [-1.0]]), tf.constant([[1.0], [3.0], [2.0]])
    >>> best = tso.layers.Retrieval(k=2)(queries, items, ids=tf.constant([70, 80, 90]))
    >>> best.numpy().tolist()
    [[80, 90], [70, 90]]

    Args:
        k: How many items to return for each query.
        temperature: What the loss divides the scores by.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        queries: `[B, D]`. Or sequences, ragged or with a Keras mask: then every place has a target,
            and the search is for each sequence's last place.
        items: `[N, D]`.
        targets: The right id for each query, or -1 or `""` for none. The loss is their mean.
        ids: `[N]` integers or strings, as from `Catalogue`. By default an item's id is its row.
        log_q: `[N]`, as from `Catalogue`: the logarithm of the chance that an item was drawn.
        exclude: The ids that the search must not return for each query: dense, ragged or sparse.
        return_scores: Whether to return `(scores, ids)`.

    Returns:
        `[B, k]` ids, best first, with -1 or `""` where none is left.
    """

    config_names = ("k", "temperature")

    def __init__(
        self, k: int = 10, temperature: float = 1.0, **kwargs: Unpack[LayerOptions]
    ) -> None:
        # A half type would make equal scores of unequal ones.
        super().__init__(**kwargs | {"autocast": False})
        self.k = arguments.integer("k", k, 1)
        self.temperature = functions.checked_temperature(temperature)

    def call(
        self,
        queries: Sequences,
        items: tf.Tensor,
        targets: Sequences | None = None,
        ids: tf.Tensor | None = None,
        log_q: tf.Tensor | None = None,
        exclude: BagsLike | None = None,
        return_scores: bool = False,
    ) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
        trained = searching = queries
        if queries.shape.rank == 3:
            if not isinstance(queries, tf.RaggedTensor) and get_keras_mask(queries) is None:
                raise ValueError(_NO_MASK)
            places = places_of("queries", queries)
            trained, searching = places.values, _last_of(places)
            targets = None if targets is None else places.pick("targets", targets)
        items = tf.cast(items, self.variable_dtype)
        if ids is not None:
            ids = with_shape("ids", as_own_ids("ids", ids), [num_rows(items)])
        if targets is not None:
            self.add_loss(self._loss(tf.cast(trained, items.dtype), items, targets, ids, log_q))
        if exclude is not None and ids is not None:
            exclude = _as_rows(exclude, ids, searching)
        scores, rows = functions.top_k(
            tf.cast(searching, items.dtype), items, self.k, exclude=exclude
        )
        best = rows if ids is None else ids_at(ids, rows)
        return (scores, best) if return_scores else best

    def compute_mask(self, queries: Any, previous_mask: Any = None) -> None:
        """Every query has an answer."""

    def compute_output_spec(
        self,
        queries: Any,
        items: Any,
        targets: Any = None,
        ids: Any = None,
        log_q: Any = None,
        exclude: Any = None,
        return_scores: bool = False,
    ) -> Any:
        readers = readers_of(targets) if isinstance(targets, keras.KerasTensor) else []
        if ids is None and any(isinstance(each, Catalogue) for each in readers):
            raise ValueError("Pass the `ids` that `Catalogue` gave, or a target is taken for a row")
        shape, are_strings = (queries.shape[0], self.k), ids is not None and ids.dtype == "string"
        best = keras.KerasTensor(shape, "string" if are_strings else "int64")
        return (keras.KerasTensor(shape, self.variable_dtype), best) if return_scores else best

    def _loss(
        self,
        queries: tf.Tensor,
        items: tf.Tensor,
        targets: tf.Tensor,
        ids: tf.Tensor | None,
        log_q: tf.Tensor | None,
    ) -> tf.Tensor:
        if tf.distribute.get_strategy().num_replicas_in_sync > 1:
            raise ValueError(
                f"'{self.name}' would give each replica another loss than one process has. Train "
                "it on one replica, or call `tso.softmax_loss` in a custom loop."
            )
        rows = targets = as_own_ids("targets", targets, ids)
        arguments.check_rank("targets", targets, 1)
        keys = None if ids is None else keys_of(ids)
        if keys is not None:
            rows = rows_of_targets(targets, rows_of(keys_of(targets), keys))
        losses = functions.softmax_loss(
            queries, items, rows, temperature=self.temperature, log_q=log_q, item_ids=keys
        )
        return tf.reduce_sum(losses) / tf.maximum(tf.reduce_sum(tf.cast(rows >= 0, items.dtype)), 1)


def _last_of(places: Places) -> tf.Tensor:
    """An empty sequence gives zeros."""
    starts, ends = places.row_splits[:-1], places.row_splits[1:]
    return take(places.values, tf.where(ends > starts, ends - 1, -1))


def _as_rows(exclude: BagsLike, ids: tf.Tensor, queries: tf.Tensor) -> tf.SparseTensor:
    """An id that no item has is padding."""
    count = num_rows(queries)
    owners, values = functions.pairs_of(exclude, count)
    rows = rows_of(keys_of(as_own_ids("exclude", values, ids)), keys_of(ids))
    size = tf.size(rows, tf.int64)
    return tf.SparseTensor(tf.stack([owners, tf.range(size)], axis=1), rows, [count, size])
