"""What a sampled training step costs on a large graph, beside its cost on a tenth of that.

python -m python.benchmarks.large_graph [--nodes=N]
"""

import statistics
import time
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import tf_sparse_ops as tso
from python.benchmarks.measure import peak_resident_bytes

NODES = flags.DEFINE_integer("nodes", 2_000_000, "The nodes of the large graph.", 10)
SECONDS = flags.DEFINE_float("seconds", 10, "How long the two graphs take turns for.", 0)
EDGES_PER_NODE, WIDTH, CLASSES, BATCH, FANOUTS, STEPS_IN_A_TURN = 25, 64, 16, 1024, [15, 10], 5


def _graph(nodes: int) -> tuple[tso.Graph, float]:
    """Also the peak bytes for each edge while it is built, besides the two lists."""
    rng, built = np.random.default_rng(0), []
    src, dst = (
        tf.constant(rng.integers(nodes, size=EDGES_PER_NODE * nodes, dtype=np.int32)) for _ in "sd"
    )

    def build() -> list[tso.Graph]:
        built.append(tso.Graph(src, dst, nodes))
        return built

    peak = peak_resident_bytes(build)
    return built[0], peak / len(src)


def _training_step(graph: tso.Graph) -> tuple[Callable[[], object], int]:
    """A step waits for its own sample, so that none is drawn while the other graph is timed."""
    nodes = int(graph.num_src)
    features, labels = (
        tf.random.normal([nodes, WIDTH]),
        tf.random.uniform([nodes], 0, CLASSES, tf.int64),
    )
    x, blocks = (
        keras.Input([WIDTH]),
        (tso.Graph.keras_input("outer"), tso.Graph.keras_input("inner")),
    )
    hidden = tso.layers.SAGEConv(WIDTH, activation="relu")(x, blocks[0])
    model = keras.Model((x, blocks), tso.layers.SAGEConv(CLASSES)(hidden, blocks[1]))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.optimizer.build(model.trainable_weights)

    @tf.function(autograph=False)
    def step() -> tf.Tensor:
        seeds = tf.random.uniform([BATCH], 0, nodes, tf.int64)
        sample = tso.sample_neighbors(graph, seeds, FANOUTS, seeds[:2])
        model.train_step(
            ((tf.gather(features, sample.nodes), sample.blocks), tf.gather(labels, seeds))
        )
        return tf.size(sample.nodes)

    return step, int(step())


def main(_: list[str]) -> None:
    graphs = [_graph(nodes) for nodes in (NODES.value // 10, NODES.value)]
    steps = [_training_step(graph) for graph, _peak in graphs]
    times: list[list[float]] = [[], []]
    while not times[0] or sum(map(sum, times)) < SECONDS.value:
        for (step, _size), own in zip(steps, times, strict=True):
            for _turn in range(STEPS_IN_A_TURN):
                start = time.perf_counter()
                step()
                own.append(time.perf_counter() - start)
    print(
        "| Nodes | Edges | Nodes in a sample | ms for a step | Bytes for an edge | While building |"
    )
    print("|--:|--:|--:|--:|--:|--:|")
    for (graph, peak), (_step, sampled), own in zip(graphs, steps, times, strict=True):
        edges = int(graph.num_edges)
        held = sum(len(array) * array.dtype.size for array in graph) / edges
        print(
            f"| {int(graph.num_src):,} | {edges:,} | {sampled:,} | "
            f"{1000 * statistics.median(own):.1f} | {held:.1f} | {peak:.1f} |"
        )


if __name__ == "__main__":
    app.run(main)
