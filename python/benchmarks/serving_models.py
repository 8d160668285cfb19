"""The models of the latency benchmark, each with our layers and in stock Keras, and requests."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from python.benchmarks import inputs

DIM, LONGEST_BAG, PADDING = 16, 20, 0


class Case(NamedTuple):
    title: str
    ids: str
    """`"one-hot"`, `"full"`, `"padded"` or `"ragged"`."""
    features: int
    collection: bool = True

    def rows(self, scale: float) -> dict[str, int]:
        sizes = np.geomspace(1e6, 3, self.features) * scale
        return {f"f{i:02}": max(round(size), 3) for i, size in enumerate(sizes)}


def cases(features: int) -> list[Case]:
    return [
        Case(f"{features} one-hot features", "one-hot", features),
        Case(f"{features} padded bags", "padded", features),
        Case(f"{features} ragged bags", "ragged", features),
        Case(f"{features} one-hot layers", "one-hot", features, collection=False),
        Case("one plain bag", "full", 1, collection=False),
    ]


class FusedBag(keras.layers.Embedding):
    """Keras has no layer that pools ragged ids, and TensorFlow has a fused op for it."""

    def call(self, ids: tf.RaggedTensor) -> tf.Tensor:
        table = tf.convert_to_tensor(self.embeddings)
        return tf.sparse.segment_mean(table, ids.values, ids.value_rowids(), ids.nrows())

    def compute_output_spec(self, ids: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor([None, self.output_dim])


class PaddedMean(keras.layers.Layer):
    """One product with the mask, where `GlobalAveragePooling1D` would make a masked copy."""

    def call(self, vectors: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        mask = tf.cast(ids != PADDING, vectors.dtype)[:, None]
        return tf.squeeze(mask @ vectors, 1) / tf.reduce_sum(mask, axis=2)


def _stock_vector(case: Case, ids: keras.KerasTensor, table: inputs.Array) -> keras.KerasTensor:
    layer = FusedBag if case.ids == "ragged" else keras.layers.Embedding
    vectors = layer(*table.shape, weights=table)(ids)
    if case.ids == "padded":
        return PaddedMean()(vectors, ids)
    return keras.layers.GlobalAveragePooling1D()(vectors) if case.ids == "full" else vectors


def _our_vectors(case: Case, ids: dict[str, Any], tables: dict[str, inputs.Array]) -> list[Any]:
    combiner = "single" if case.ids == "one-hot" else "mean"
    padding = PADDING if case.ids == "padded" else None
    if not case.collection:
        return [
            tso.layers.EmbeddingBag(len(table), DIM, combiner, padding, weights=table)(ids[name])
            for name, table in tables.items()
        ]
    layer = tso.layers.EmbeddingCollection(
        {name: tso.Table(*table.shape) for name, table in tables.items()},
        {name: tso.Feature(name, "mean", padding_id=padding) for name in tables},
        concat=True,
    )
    for name, table in tables.items():
        layer.set_table(name, table)
    return [layer(ids)]


def model(case: Case, scale: float, *, stock: bool) -> keras.Model:
    """Both kinds get the same weights."""
    rng = np.random.default_rng(0)
    tables = {name: rng.random((n, DIM), np.float32) - 0.5 for name, n in case.rows(scale).items()}
    shape = {"one-hot": [], "ragged": [None]}.get(case.ids, [LONGEST_BAG])
    ids = {
        name: keras.Input(shape, dtype="int64", ragged=case.ids == "ragged", name=name)
        for name in tables
    }
    if stock:
        vectors = [_stock_vector(case, ids[name], table) for name, table in tables.items()]
    else:
        vectors = _our_vectors(case, ids, tables)
    x = keras.layers.Concatenate()(vectors) if len(vectors) > 1 else vectors[0]
    for units, activation in (64, "relu"), (1, "sigmoid"):
        x = keras.layers.Dense(units, activation, kernel_initializer=_seeded())(x)
    return keras.Model(ids, x)


def _seeded() -> keras.Initializer:
    return keras.initializers.GlorotUniform(seed=0)


def requests(case: Case, scale: float, batch: int) -> Iterator[dict[str, inputs.Array]]:
    """By the names of the signature `serving_default`."""
    rng = np.random.default_rng(batch)
    while True:
        request = {}
        for name, rows in case.rows(scale).items():
            ids = 1 + inputs.draw(rng, "zipf", batch * LONGEST_BAG, rows - 1).astype(np.int64)
            ids, lengths = ids.reshape(batch, -1), rng.integers(1, LONGEST_BAG + 1, batch)
            kept = np.arange(LONGEST_BAG) < lengths[:, None]
            if case.ids == "ragged":
                request[f"{name}_values"] = ids[kept]
                request[f"{name}_row_splits"] = np.cumsum([0, *lengths])
            else:
                forms = {"one-hot": ids[:, 0], "full": ids, "padded": np.where(kept, ids, PADDING)}
                request[name] = np.ascontiguousarray(forms[case.ids])
        yield request
