"""A next-item transformer after SASRec (Kang and McAuley, 2018), with a softmax over all items."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers
from numpy.typing import NDArray

import tf_sparse_ops as tso

LENGTH, WIDTH, HEADS, BLOCKS = 50, 64, 2, 2


@keras.saving.register_keras_serializable("examples")
class Recent(keras.Layer):
    """The last items of each history, and their places among those."""

    def call(self, seen: tf.RaggedTensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        places = tf.ragged.range(tf.minimum(seen.row_lengths(), LENGTH))
        firsts = seen.row_limits() - places.row_lengths()
        items = tf.gather(seen.values, tf.gather(firsts, places.value_rowids()) + places.values)
        return places.with_values(items), places

    def compute_output_spec(self, seen: keras.KerasTensor) -> tuple[keras.KerasTensor, ...]:
        return tuple(keras.KerasTensor(seen.shape, "int64", ragged=True) for _ in range(2))


def _per_place(*stack: keras.Layer) -> keras.Layer:
    return tso.layers.PerPlace(keras.Sequential(list(stack)))


def _block(x: Any, dropout: float) -> Any:
    attend = tso.layers.SequenceAttention(HEADS, WIDTH // HEADS)
    x += _per_place(layers.Dropout(dropout))(attend(_per_place(layers.LayerNormalization())(x)))
    hidden, out = layers.Dense(2 * WIDTH, "relu"), layers.Dense(WIDTH)
    return x + _per_place(layers.LayerNormalization(), hidden, out, layers.Dropout(dropout))(x)


def next_item_model(catalogue: NDArray[Any], dropout: float, k: int) -> keras.Model:
    """Gives the best `k` items that a person has not seen. Its output is tied to its table."""
    seen = keras.Input([None], dtype="int64", ragged=True, name="seen")
    targets = keras.Input([None], dtype="int64", ragged=True, name="targets", optional=True)
    ids, _ = tso.layers.Catalogue(catalogue)(targets)
    embed = tso.layers.EmbeddingCollection(
        {
            "items": tso.Table(len(catalogue), WIDTH, ids="dynamic"),
            "places": tso.Table(LENGTH, WIDTH),
        },
        {
            "recent": tso.Feature("items", "single"),
            "places": tso.Feature("places", "single"),
            "candidates": "items",
        },
    )
    recent, places = Recent()(seen)
    vectors = embed({"recent": recent, "places": places, "candidates": ids})
    x = vectors["recent"] + vectors["places"]
    x = _per_place(layers.LayerNormalization(), layers.Dropout(dropout))(x)
    for _ in range(BLOCKS):
        x = _block(x, dropout)
    queries = _per_place(layers.LayerNormalization())(x)
    best = tso.layers.Retrieval(k)(queries, vectors["candidates"], targets, ids, exclude=seen)
    return keras.Model({"seen": seen, "targets": targets}, best)
