"""Predicts the missing end of a link in a knowledge graph, with an R-GCN.

python -m python.examples.link_prediction [FLAGS] [TRIPLES.npz]
"""

import collections
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging
from numpy.typing import NDArray

import tf_sparse_ops as tso
from python.examples import program, triples

STEPS = flags.DEFINE_integer("steps", 1500, "Training steps.", 1)
DIM = flags.DEFINE_integer("dim", 64, "The width of an entity's vector.", 1)
DROPOUT = flags.DEFINE_float("dropout", 0.3, "The share of each vector to drop.", 0, 0.99)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the initial weights and the batches.")
BATCH_SIZE, BASES = 512, 16


class LinkModel(keras.Model):
    """Scores every entity as the tail of each `(head, relation)`."""

    def __init__(self, data: triples.Triples) -> None:
        super().__init__()
        self.entities = self.add_weight((data.entities, DIM.value), "glorot_uniform")
        self.convolution = tso.layers.RGCNConv(DIM.value, data.relations, BASES, "tanh")
        self.relations = tso.layers.EmbeddingBag(
            data.relations, 2 * DIM.value, "single", embeddings_initializer="he_normal"
        )
        self.dropout, self.expand, self.shrink = (
            keras.layers.Dropout(DROPOUT.value),
            keras.layers.Dense(2 * DIM.value),
            keras.layers.Dense(DIM.value),
        )

    def call(self, inputs: tuple[Any, ...], training: bool | None = None) -> tf.Tensor:
        queries, graph, types = inputs
        vectors = self.entities + self.convolution(self.entities.value, graph, edge_type=types)
        heads = self.expand(self.dropout(tf.gather(vectors, queries[:, 0])))
        wanted = self.shrink(self.dropout(heads * self.relations(queries[:, 1])))
        return tf.matmul(wanted, self.dropout(vectors), transpose_b=True)


def inputs_for(queries: Any, known: Any, entities: int) -> tuple[Any, ...]:
    return (
        tf.convert_to_tensor(queries),
        tso.Graph(known[:, 0], known[:, 2], entities),
        tf.convert_to_tensor(known[:, 1]),
    )


def batches(data: triples.Triples) -> tf.data.Dataset:
    """The links to be predicted are left out of the graph, in both directions."""
    both_ways = tf.constant(data.train.reshape(2, -1, 3))
    count = both_ways.shape[1]
    size = max(min(BATCH_SIZE, count // 4), 1)

    def batch(_: tf.Tensor) -> tuple[Any, tf.Tensor]:
        shuffled = tf.gather(both_ways, tf.random.shuffle(tf.range(count)), axis=1)
        targets, known = (tf.reshape(part, [-1, 3]) for part in tf.split(shuffled, [size, -1], 1))
        return inputs_for(targets[:, :2], known, data.entities), targets[:, 2]

    return tf.data.Dataset.range(STEPS.value).map(batch).prefetch(2)


def filtered_mrr(
    score: Callable[[NDArray[np.int64]], Any], rows: NDArray[np.int64], data: triples.Triples
) -> float:
    """The mean reciprocal rank of each tail among the entities that are no right answer."""
    answers = collections.defaultdict(list)
    for head, relation, tail in np.concatenate([data.train, data.valid, data.test]):
        answers[head, relation].append(tail)
    ranks = []
    for part in np.array_split(rows, -(-len(rows) // 1024)):
        for (head, relation, tail), scores in zip(
            part, np.asarray(score(part[:, :2])), strict=True
        ):
            rivals = np.delete(scores, answers[head, relation])
            ranks.append(1 + np.sum(rivals > scores[tail]) + np.sum(rivals == scores[tail]) / 2)
    return float(np.mean(1 / np.array(ranks)))


def main(path: Path) -> None:
    keras.utils.set_random_seed(SEED.value)
    data = triples.read(path)
    model = LinkModel(data)
    rate = keras.optimizers.schedules.CosineDecay(0.02, STEPS.value)
    model.compile(
        tso.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    model.fit(batches(data), shuffle=False, verbose=0)

    def learnt(queries: NDArray[np.int64]) -> tf.Tensor:
        return model(inputs_for(queries, data.train, data.entities))

    counts = np.zeros((data.relations, data.entities))
    np.add.at(counts, tuple(data.train.T[1:]), 1)
    logging.info("On the validation links: %.4f", filtered_mrr(learnt, data.valid, data))
    for name, score in (
        ("the commonest tails", lambda queries: counts[queries[:, 1]]),
        ("R-GCN", learnt),
    ):
        print(f"{name:<20}  filtered MRR {filtered_mrr(score, data.test, data):.4f}")


if __name__ == "__main__":
    program.run(main, triples.generate)
