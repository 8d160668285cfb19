"""Keras's loop over several steps in one call trains what single steps do."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input
from tf_sparse_ops import layers, optimizers

STEPS = 7


def recommender(rng):
    inputs = {"user": int_input(name="user"), "tags": int_input(None, ragged=True, name="tags")}
    tables = {"user": tso.Table(9, 4, ids="dynamic", admit_after=2), "tags": tso.Table(20, 2)}
    vectors = layers.EmbeddingCollection(tables, concat=True)(inputs)
    hashed = layers.HashedEmbeddingBag(64, 6, dtype="bfloat16")(inputs["tags"])
    lengths = rng.integers(4, size=3 * STEPS)
    features = {
        "user": rng.integers(12, size=len(lengths)),
        "tags": tf.RaggedTensor.from_row_lengths(rng.integers(20, size=lengths.sum()), lengths),
    }
    data = tf.data.Dataset.from_tensor_slices((features, rng.normal(size=len(lengths))))
    return keras.Model(inputs, keras.layers.Dense(1)(vectors + hashed)), data.batch(3)


def graph_network(rng):
    x, block = keras.Input([3]), tso.Graph.keras_input()
    graph = tso.Graph(*rng.integers(STEPS, size=(2, 30)), STEPS)
    features, labels = rng.normal(size=(2, STEPS, 3)).astype(np.float32)
    data = tso.data.sample_batches(graph, features, labels, np.arange(STEPS), [2], 1, seed=1)
    return keras.Model((x, (block,)), layers.GATConv(3, dropout=0.25)(x, block)), data


def trained_weights(make, steps_per_execution):
    keras.utils.set_random_seed(0)
    model, data = make(np.random.default_rng(0))
    optimizer = optimizers.Split(optimizers.RowwiseAdagrad(0.1), optimizers.Adam(0.1))
    model.compile(optimizer, "mse", steps_per_execution=steps_per_execution)
    model.fit(data, shuffle=False, verbose=0)
    assert optimizer.iterations == STEPS
    return model.get_weights()


@pytest.mark.parametrize("make", [recommender, graph_network])
def test_the_weights_are_the_same(make):
    for ours, expected in zip(trained_weights(make, 3), trained_weights(make, 1), strict=True):
        assert_equal(ours, expected)
