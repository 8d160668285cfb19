"""The wide-and-deep click model, and the kinds of table that it can have."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from python.examples import criteo

Tables = Callable[[keras.KerasTensor], tuple[keras.KerasTensor, keras.KerasTensor]]
"""From ids `[B, F]` to a vector `[B, F, dim]` and a weight `[B, F, 1]` for each."""


def hashed_tables(vector_pool: int, weight_pool: int, dim: int, dtype: str = "float32") -> Tables:
    fields = partial(tso.layers.HashedFields, dtype=dtype)
    return lambda ids: (
        fields(vector_pool, dim, name="vectors")(ids),
        fields(weight_pool, 1, seed=100, name="weights")(ids),
    )


def dynamic_tables(rows: int, dim: int, admit_after: int) -> Tables:
    """The ids tell the fields apart already, so all fields share a table."""

    def tables(ids: keras.KerasTensor) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        table = partial(tso.Table, rows, ids="dynamic", admit_after=admit_after, max_rows=rows)
        collection = tso.layers.EmbeddingCollection(
            {"vectors": table(dim), "weights": table(1)},
            {name: tso.Feature(name, "single", input="ids") for name in ("vectors", "weights")},
            concat=True,
            name="dynamic",
        )
        joined, fields = collection({"ids": ids}), ids.shape[1]
        vectors, weights = keras.ops.split(joined, [fields * dim], axis=1)
        return keras.layers.Reshape([fields, dim])(vectors), weights[..., None]

    return tables


def stock_tables(to_rows: keras.layers.Layer, num_rows: int, dim: int) -> Tables:
    def tables(ids: keras.KerasTensor) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        rows = to_rows(ids)
        vectors = keras.layers.Embedding(num_rows, dim, name="vectors")(rows)
        return vectors, keras.layers.Embedding(num_rows, 1, name="weights")(rows)

    return tables


def vocabulary(train: tf.data.Dataset) -> keras.layers.IntegerLookup:
    """A row of its own for every value in the training data."""
    chunks = [np.unique(features["ids"]) for features, _ in train.rebatch(2**16)]
    return keras.layers.IntegerLookup(vocabulary=np.unique(np.concatenate(chunks)))


def wide_and_deep(
    tables: Tables, make_optimizer: Callable[..., keras.Optimizer], seed: int
) -> keras.Model:
    keras.utils.set_random_seed(seed)
    # Made before the tables draw their seeds, so that all models start from the same layers.
    deep = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    counts = keras.Input([criteo.NUM_COUNTS], name="counts")
    ids = keras.Input([criteo.NUM_CATEGORIES], dtype="int64", name="ids")
    vectors, weights = (keras.ops.cast(output, "float32") for output in tables(ids))
    features = keras.ops.concatenate([counts, keras.layers.Flatten()(vectors)], axis=1)
    logit = keras.ops.sum(weights, axis=1) + deep(features)
    model = keras.Model({"counts": counts, "ids": ids}, keras.ops.sigmoid(logit))

    # Starting the sums above zero keeps a value that was seen once from being learnt by heart.
    for_tables = make_optimizer(0.05, initial_accumulator_value=1e-3)
    optimizer = tso.optimizers.Split(for_tables, keras.optimizers.Adam(0.003))
    model.compile(optimizer, "binary_crossentropy")
    return model


def auc(model: keras.Model, held_out: tf.data.Dataset) -> float:
    metric = keras.metrics.AUC(num_thresholds=2000)
    for features, clicks in held_out:
        metric.update_state(clicks, model(features))
    return float(metric.result())
