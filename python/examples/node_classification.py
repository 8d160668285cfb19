"""Classifies the nodes of a graph with a GCN, GraphSAGE or a GAT.

python -m python.examples.node_classification [FLAGS] [GRAPH.npz]
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging
from numpy.typing import NDArray

import tf_sparse_ops as tso
from python.examples import labelled_graph, program
from python.examples.labelled_graph import LabelledGraph

MODEL = flags.DEFINE_enum("model", "gcn", ["gcn", "sage", "gat"], "The kind of convolution.")
RESIDUAL = flags.DEFINE_bool(
    "residual", None, "Three residual blocks, not two layers. By default, from 1,000 labels on."
)
SEEDS = flags.DEFINE_integer("seeds", 5, "How many times to train.", 1)
STEPS = flags.DEFINE_integer("steps", 300, "Steps on the whole graph, each time.", 1)
STEPS_PER_VALIDATION = 10


def two_layers(x: keras.KerasTensor, graph: tso.Graph, data: LabelledGraph) -> keras.KerasTensor:
    """With the settings of Kipf and Welling (2017), or for a GAT of Velickovic et al. (2018)."""
    decay = {"kernel_regularizer": keras.regularizers.L2(2.5e-4)}
    hidden: keras.layers.Layer
    output: keras.layers.Layer
    if MODEL.value == "gat":
        rate = 0.6
        hidden = tso.layers.GATConv(8, heads=8, dropout=rate, activation="elu", **decay)
        output = tso.layers.GATConv(data.num_classes, dropout=rate, **decay)
    else:
        rate = 0.5
        convolution = tso.layers.GCNConv if MODEL.value == "gcn" else tso.layers.SAGEConv
        hidden, output = convolution(16, activation="relu", **decay), convolution(data.num_classes)
    x = keras.ops.normalize(x, order=1)
    for layer in (hidden, output):
        x = layer(keras.layers.Dropout(rate)(x), graph)
    return x


def residual_blocks(
    x: keras.KerasTensor, graph: tso.Graph, data: LabelledGraph
) -> keras.KerasTensor:
    """After Platonov et al. (2023), but narrower."""
    width = 64
    convolutions: dict[str, Callable[[], keras.layers.Layer]] = {
        "gcn": lambda: tso.layers.GCNConv(width, activation="gelu"),
        "sage": lambda: tso.layers.SAGEConv(width, activation="gelu"),
        "gat": lambda: tso.layers.GATConv(width // 4, heads=4, activation="gelu"),
    }
    x = keras.layers.Normalization(mean=data.features.mean(0), variance=data.features.var(0))(x)
    x = keras.layers.Dense(width, "gelu")(x)
    for _ in range(3):
        mixed = convolutions[MODEL.value]()(keras.layers.LayerNormalization()(x), graph)
        x += keras.layers.Dropout(0.2)(keras.layers.Dense(width)(keras.layers.Dropout(0.2)(mixed)))
    return keras.layers.Dense(data.num_classes)(keras.layers.LayerNormalization()(x))


class OnWholeGraph(keras.Model):
    """Takes the numbers of nodes. A data set would copy the graph to a GPU at each step."""

    def __init__(self, network: keras.Model, x: tf.Tensor, graph: tso.Graph) -> None:
        super().__init__()
        self.of_all_nodes = functools.partial(network, (x, graph))
        self.network = network

    def call(self, nodes: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return tf.gather(self.of_all_nodes(training=training), nodes)


def train(data: LabelledGraph, inputs: tuple[tf.Tensor, tso.Graph]) -> keras.Model:
    """The model as it was at its lowest validation loss."""
    residual = len(data.train) >= 1000 if RESIDUAL.value is None else RESIDUAL.value
    network = residual_blocks if residual else two_layers
    x, graph = keras.Input(data.features.shape[1:]), tso.Graph.keras_input()
    model = OnWholeGraph(keras.Model((x, graph), network(x, graph, data)), *inputs)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    rate = keras.optimizers.schedules.CosineDecay(0.01, STEPS.value) if residual else 0.01
    model.compile(keras.optimizers.Adam(rate), loss)

    def in_one_batch(nodes: NDArray[Any]) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensors((nodes.astype(np.int64), data.labels[nodes]))

    epochs = -(-STEPS.value // STEPS_PER_VALIDATION)
    model.fit(
        in_one_batch(data.train).repeat(STEPS_PER_VALIDATION),
        validation_data=in_one_batch(data.val),
        epochs=epochs,
        callbacks=[keras.callbacks.EarlyStopping(patience=epochs, restore_best_weights=True)],
        shuffle=False,
        verbose=0,
    )
    return model.network


def score(logits: NDArray[Any], labels: NDArray[Any]) -> float:
    if logits.shape[1] != 2:
        return float(100 * np.mean(logits.argmax(axis=1) == labels))
    return float(keras.metrics.AUC(2000, from_logits=True)(labels, logits[:, 1] - logits[:, 0]))


def main(path: Path) -> None:
    data = labelled_graph.read(path)
    nodes = len(data.labels)
    logging.info(
        "%d nodes, %d edges, %d labels to learn from", nodes, len(data.edges), len(data.train)
    )
    # Each edge once in both directions, grouped once for every layer and step.
    edges = np.unique(np.concatenate([data.edges, data.edges[:, ::-1]], dtype=np.int64), axis=0)
    inputs = tf.constant(data.features, tf.float32), tso.Graph(*edges.T, nodes)
    metric, style = ("ROC AUC", "{:.4f}") if data.num_classes == 2 else ("accuracy", "{:.1f}%")

    scores = []
    for seed in range(SEEDS.value):
        keras.utils.set_random_seed(seed)
        logits = train(data, inputs)(inputs).numpy()
        val, test = (score(logits[part], data.labels[part]) for part in (data.val, data.test))
        logging.info(
            "  seed %d: validation %s, test %s", seed, style.format(val), style.format(test)
        )
        scores.append(test)
    print(f"Mean test {metric} over {SEEDS.value} seeds: {style.format(np.mean(scores))}")


if __name__ == "__main__":
    program.run(main, labelled_graph.generate)
