"""Recommends films by predicting the links between people and films.

python -m python.examples.film_links [FLAGS] [RATINGS.npz]
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging
from numpy.typing import NDArray

import tf_sparse_ops as tso
from python.examples import deployment, program, ratings

EPOCHS = flags.DEFINE_integer("epochs", 40, "The most passes over the training links.", 1)
SEEDS = flags.DEFINE_integer("seeds", 3, "How many random splits to average over.", 1)
KEY, WIDTH, FANOUT, BATCH_SIZE, TOP = "person__rated__film", 64, 30, 2048, 20


def encoder(graphs: dict[str, tso.Graph], depth: int) -> keras.Model:
    """Gives each destination its own vector, plus with a `depth` of 1 its neighbours' mean."""
    sizes = {"person": int(graphs[KEY].num_src), "film": int(graphs[KEY].num_dst)}
    ids = {kind: keras.Input([], dtype="int64", name=kind) for kind in sizes}
    block = {key: tso.Graph.keras_input(key) for key in graphs}
    x = tso.layers.EmbeddingCollection({kind: tso.Table(sizes[kind], WIDTH) for kind in sizes})(ids)
    x = {kind: keras.layers.Dropout(0.3)(rows) for kind, rows in x.items()}
    out = {kind: rows / 2 for kind, rows in tso.layers.Destinations()(x, block).items()}
    for key in graphs if depth else []:
        src, _, dst = key.split("__")
        out[dst] += 2 * tso.layers.SendRecv("mean")(x[src], block[key])
    return tso.GraphModel((ids, (block,)), out)


def scorer(encode: keras.Model) -> keras.Model:
    pairs = keras.Input([2], dtype="int64", name="pairs")
    person, film = (
        keras.ops.take(encode.output[kind], pairs[:, side], axis=0)
        for side, kind in enumerate(("person", "film"))
    )
    model = tso.GraphModel((pairs, *encode.input), keras.ops.sum(person * film, axis=1))
    model.compile(tso.optimizers.Adam(0.01), keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def recall(vectors: Any, seen: NDArray[np.int64], held_out: NDArray[np.int64]) -> float:
    """Of each person's best films among those not seen. The links are `[2, n]`, by person."""
    people = len(vectors["person"])
    known, true = (
        tf.RaggedTensor.from_value_rowids(*links[::-1, np.argsort(links[0])], people)
        for links in (seen, held_out)
    )
    _, best = tso.top_k(vectors["person"], vectors["film"], TOP, exclude=known)
    return float(tso.metrics.Recall(TOP)(true, best))


def train_and_test(depth: int, whole: tso.Graph, seed: int) -> tuple[float, float]:
    """The recall on the validation links, and from the export on the test links."""
    keras.utils.set_random_seed(seed)
    parts = tso.split_edges(whole, [0.8, 0.1, 0.1], seed, undirected=False)
    train, val, test = (np.stack(whole.edges())[:, part] for part in parts)
    rated = tso.Graph(*train, whole.num_src, whole.num_dst)
    graphs = {KEY: rated, "film__rated_by__person": rated.reversed()}
    everyone = {"person": tf.range(rated.num_src), "film": tf.range(rated.num_dst)}, (graphs,)
    encode = encoder(graphs, depth)

    def validate(_: int, logs: dict[str, float]) -> None:
        logs["recall"] = recall(encode(everyone), train, val)

    stopping = keras.callbacks.EarlyStopping("recall", 0, 5, mode="max", restore_best_weights=True)
    scorer(encode).fit(
        tso.data.sample_links(
            graphs, None, {KEY: train}, [FANOUT * depth], BATCH_SIZE, negatives=4, shuffle=True
        ),
        epochs=EPOCHS.value,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=validate), stopping],
        shuffle=False,
        verbose=0,
    )
    return stopping.best, recall(deployment.served(encode)(everyone), np.c_[train, val], test)


def main(path: Path) -> None:
    logging.set_verbosity(logging.WARNING)  # An export is talkative.
    data = ratings.read(path)
    person, film = (np.unique(ids, return_inverse=True)[1] for ids in (data.user, data.item))
    if np.bincount(person).max() > film.max():
        raise program.DataError("has a person who rated every film, and so has no negatives")
    whole = tso.Graph(person, film, person.max() + 1, film.max() + 1)
    for depth, name in enumerate(["embeddings alone", "with a graph layer"]):
        val, test = np.mean([train_and_test(depth, whole, s) for s in range(SEEDS.value)], axis=0)
        print(f"{name:<20} validation {val:.3f}, test recall at {TOP}: {test:.4f}")


if __name__ == "__main__":
    program.run(main, ratings.generate)
