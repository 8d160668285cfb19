"""Classifies the nodes of a citation graph with a two-layer GCN (Kipf and Welling, 2017).

python -m python.examples.node_classification [FLAGS] [GRAPH.npz]
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging
from numpy.typing import NDArray

import tf_sparse_ops as tso
from python.examples import citation_graph, program

SEEDS = flags.DEFINE_integer("seeds", 5, "How many times to train.", 1)
STEPS = flags.DEFINE_integer("steps", 200, "Steps on the whole graph, each time.", 1)


def gcn(num_features: int, num_classes: int) -> keras.Model:
    features = keras.Input([num_features])
    src, dst = keras.Input([], dtype="int64"), keras.Input([], dtype="int64")
    send = tso.layers.SendRecv("sum")
    # Dividing by the root of the degree on both sides of the sum needs no weight on the edges.
    scale = keras.ops.rsqrt(send(keras.ops.ones_like(features[:, :1]), src, dst))

    def convolve(x: keras.KerasTensor, units: int, **options: Any) -> keras.KerasTensor:
        x = keras.layers.Dense(units, use_bias=False, **options)(keras.layers.Dropout(0.5)(x))
        return scale * send(scale * x, src, dst)

    hidden = keras.ops.relu(
        convolve(features, 16, kernel_regularizer=keras.regularizers.L2(2.5e-4))
    )
    model = keras.Model([features, src, dst], convolve(hidden, num_classes))
    loss = keras.losses.SparseCategoricalCrossentropy(
        from_logits=True, reduction="mean_with_sample_weight"
    )
    model.compile(keras.optimizers.Adam(0.01), loss)
    return model


def model_inputs(graph: citation_graph.CitationGraph) -> tuple[NDArray[Any], ...]:
    """Features scaled to sum to one, and each edge once in both directions, with self loops."""
    features = graph.features.astype(np.float32)
    features /= np.maximum(np.abs(features).sum(axis=1, keepdims=True), 1e-12)
    loops = np.arange(len(features)).repeat(2).reshape(-1, 2)
    edges = np.concatenate([graph.edges, graph.edges[:, ::-1], loops], dtype=np.int64)
    return (features, *np.unique(edges, axis=0).T)


def main(path: Path) -> None:
    graph = citation_graph.read(path)
    inputs, nodes = model_inputs(graph), len(graph.labels)
    logging.info(
        "%d nodes, %d edges, %d labels to learn from", nodes, len(graph.edges), len(graph.train)
    )
    # The graph is one batch: `fit` on arrays would cut it apart.
    in_training = np.isin(np.arange(nodes), graph.train).astype(np.float32)
    whole_graph = tf.data.Dataset.from_tensors((inputs, graph.labels.astype(np.int64), in_training))

    accuracies = []
    for seed in range(SEEDS.value):
        keras.utils.set_random_seed(seed)
        model = gcn(graph.features.shape[1], int(graph.labels.max()) + 1)
        model.fit(whole_graph.repeat(STEPS.value), shuffle=False, verbose=0)
        right = model(inputs).numpy().argmax(axis=1) == graph.labels
        accuracies.append(100 * right[graph.test].mean())
        logging.info(
            "  seed %d: validation %.1f%%, test %.1f%%",
            seed,
            100 * right[graph.val].mean(),
            accuracies[-1],
        )
    print(f"Mean test accuracy over {SEEDS.value} seeds: {np.mean(accuracies):.1f}%")


if __name__ == "__main__":
    program.run(main, citation_graph.generate)
