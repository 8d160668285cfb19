"""A few steps of `fit` on two small models."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

import tf_sparse_ops as tso
from tf_sparse_ops.check._ops import NODES, ROWS, WIDTH, floats, graph, integers


def _fitted(model: keras.Model, inputs: Any) -> list[Any]:
    for weight in model.trainable_weights:  # A GPU draws other initial values.
        weight.assign(0.3 * floats(*weight.shape))
    # Adagrad's step is smooth in the gradient, so a last bit of that stays a last bit.
    model.compile(tso.optimizers.Adagrad(0.05), "mse", jit_compile=False)
    with tf.device("CPU:0"):
        batches = tf.data.Dataset.from_tensors((inputs, floats(NODES, 1))).repeat(3)
    return [model.fit(batches, shuffle=False, verbose=0).history["loss"], model.trainable_weights]


def _recommender() -> list[Any]:
    tables = {"user": tso.Table(ROWS, 4, ids="hash"), "seen": tso.Table(ROWS, WIDTH)}
    embed = tso.layers.EmbeddingCollection(tables, concat=True)
    inputs = {name: keras.Input([3], dtype="int64", name=name) for name in tables}
    model = keras.Model(inputs, keras.layers.Dense(1)(embed(inputs)))
    return _fitted(model, {name: integers(ROWS, NODES, 3) for name in tables})


def _graph_network() -> list[Any]:
    x, edges = keras.Input([5]), tso.Graph.keras_input()
    hidden = tso.layers.GATConv(4, heads=2)(x, edges)
    model = keras.Model((x, edges), tso.layers.GCNConv(1)(hidden, edges))
    return _fitted(model, (floats(NODES, 5), graph()))


FITS: dict[str, Callable[[], Any]] = {
    "fit of a recommender": _recommender,
    "fit of a graph network": _graph_network,
}
