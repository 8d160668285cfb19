"""Classifies small graphs with a GIN, and scores it by cross-validation.

python -m python.examples.molecules [FLAGS] [GRAPHS.npz]
"""

import itertools
from pathlib import Path

import keras
import numpy as np
from absl import flags, logging

import tf_sparse_ops as tso
from python.examples import program, small_graphs

EPOCHS = flags.DEFINE_integer("epochs", 100, "Passes over the training graphs of a fold.", 1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the initial weights and the order of the graphs.")
LAYERS, WIDTH, BATCH_SIZE = 4, 32, 32


def gin(features: int, classes: int) -> keras.Model:
    """After Xu et al. (2019): the sums over every layer's nodes decide the class."""
    inputs = sizes, x, graph = (
        keras.Input([], dtype="int64"),
        keras.Input([features]),
        tso.Graph.keras_input(),
    )
    sums = [tso.layers.GraphPool("sum")(x, sizes)]
    for _ in range(LAYERS):
        network = [
            keras.layers.Dense(WIDTH),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
            keras.layers.Dense(WIDTH, "relu"),
        ]
        x = tso.layers.GINConv(keras.Sequential(network))(x, graph)
        sums.append(tso.layers.GraphPool("sum")(x, sizes))
    pooled = keras.layers.Dropout(0.5)(keras.layers.Concatenate()(sums))
    return keras.Model(inputs, keras.layers.Dense(classes)(pooled))


def predictions(data: small_graphs.SmallGraphs, fold: int) -> np.ndarray:
    """For the graphs of one fold, after training on all the others."""
    train, test = (
        list(itertools.compress(data.graphs, (data.fold == fold) == wanted))
        for wanted in (False, True)
    )
    batches = tso.data.batch_graphs(train, BATCH_SIZE, shuffle=True).repeat(EPOCHS.value)
    model = gin(train[0][0][0].shape[1], int(data.labels.max()) + 1)
    rate = keras.optimizers.schedules.CosineDecay(0.01, len(batches))
    model.compile(
        keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    model.fit(batches, shuffle=False, verbose=0)
    held_out = tso.data.batch_graphs(test, 256)
    return np.concatenate([np.argmax(model(inputs), axis=1) for inputs, _ in held_out])


def main(path: Path) -> None:
    keras.utils.set_random_seed(SEED.value)
    data, commonest, learnt = small_graphs.read(path), [], []
    for fold in np.unique(data.fold[data.fold >= 0]):
        labels = data.labels[data.fold == fold]
        commonest += list(labels == np.bincount(data.labels[data.fold != fold]).argmax())
        learnt += list(right := labels == predictions(data, fold))
        logging.info("  fold %d: %d of %d right", fold, right.sum(), len(right))
    for name, hits in ("the commonest class", commonest), ("GIN", learnt):
        print(f"{name:<20}  accuracy {100 * np.mean(hits):.1f}%")


if __name__ == "__main__":
    program.run(main, small_graphs.generate)
