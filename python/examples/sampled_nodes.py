"""Trains GraphSAGE on sampled neighbourhoods, and predicts with it on the whole graph.

python -m python.examples.sampled_nodes [FLAGS] [GRAPH.npz]
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from absl import flags

import tf_sparse_ops as tso
from python.examples import labelled_graph, program

FANOUT = flags.DEFINE_integer("fanout", 10, "The edges that a node draws in each hop.", 1)
EPOCHS = flags.DEFINE_integer("epochs", 10, "Passes over the training nodes.", 1)
SEEDS = flags.DEFINE_integer("seeds", 3, "How many times to train.", 1)
BATCH_SIZE, WIDTH = 128, 64


def graph_sage(features: int, classes: int) -> keras.Model:
    x, blocks = (
        keras.Input([features]),
        (tso.Graph.keras_input("outer"), tso.Graph.keras_input("inner")),
    )
    hidden = tso.layers.SAGEConv(WIDTH, activation="relu")(keras.layers.Dropout(0.5)(x), blocks[0])
    logits = tso.layers.SAGEConv(classes)(keras.layers.Dropout(0.5)(hidden), blocks[1])
    return tso.GraphModel((x, blocks), logits)


def accuracy(data: labelled_graph.LabelledGraph, graph: tso.Graph, seed: int) -> float:
    """On the test nodes, after training on all the others."""
    keras.utils.set_random_seed(seed)
    x, train = (
        tf.constant(data.features, tf.float32),
        np.setdiff1d(np.arange(len(data.labels)), data.test),
    )
    batches = tso.data.sample_batches(
        graph,
        x,
        data.labels.astype(np.int64),
        train,
        [FANOUT.value] * 2,
        BATCH_SIZE,
        shuffle=True,
        seed=seed,
    )
    model = graph_sage(x.shape[1], data.num_classes)
    rate = keras.optimizers.schedules.CosineDecay(0.01, EPOCHS.value * len(batches))
    model.compile(
        keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    model.fit(batches, epochs=EPOCHS.value, shuffle=False, verbose=0)
    predicted = np.argmax(model((x, (graph, graph))), axis=1)
    return float(np.mean((predicted == data.labels)[data.test]))


def main(path: Path) -> None:
    data = labelled_graph.read(path)
    if len(np.unique(data.test)) == len(data.labels):
        raise program.DataError("`test` holds every node, which leaves none to train on")
    for name, edges in ("without the edges", data.edges[:0]), ("GraphSAGE", data.edges):
        graph = tso.Graph(edges[:, 0], edges[:, 1], len(data.labels)).undirected()
        scores = [accuracy(data, graph, seed) for seed in range(SEEDS.value)]
        print(f"{name:<20}  accuracy {100 * np.mean(scores):.1f}%")


if __name__ == "__main__":
    program.run(main, labelled_graph.generate)
