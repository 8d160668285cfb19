"""Classifies papers in a graph of papers, authors and subjects. The last two have only a table.

python -m python.examples.typed_nodes [FLAGS] [PAPERS.npz]
"""

from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging
from numpy.typing import NDArray

import tf_sparse_ops as tso
from python.examples import archive, deployment, labelled_graph, program

STEPS = flags.DEFINE_integer("steps", 60, "The most steps on the whole graph.", 1)
SEEDS = flags.DEFINE_integer("seeds", 3, "How many times to train.", 1)
WIDTH, HEADS, PARTS = 64, 4, ("train", "val", "test")


class Papers(NamedTuple):
    x: dict[str, tf.Tensor]
    graphs: dict[str, tso.Graph]
    labels: NDArray[np.int64]
    parts: list[NDArray[np.int64]]


def read(path: Path) -> Papers:
    given = archive.read(path, "paper_features", "labels", "paper_author", "paper_subject", *PARTS)
    features, papers = given["paper_features"], len(given["paper_features"])
    if features.ndim != 2 or features.dtype.kind not in "biuf" or not np.isfinite(features).all():
        raise program.DataError("`paper_features` must be a matrix of finite numbers")
    x, graphs = {"paper": tf.constant(features, tf.float32)}, dict[str, tso.Graph]()
    for kind in "author", "subject":
        name = f"paper_{kind}"
        (pairs,) = archive.rows({name: given[name]}, [papers, 10**8])
        x[kind] = tf.range(pairs[:, 1].max(initial=0) + 1)
        graph = tso.Graph(pairs[:, 0], pairs[:, 1], papers, len(x[kind]))
        graphs |= {f"paper__has__{kind}": graph, f"{kind}__of__paper": graph.reversed()}
    parts = [archive.integers(name, given[name], (given[name].size,), papers) for name in PARTS]
    if not all(map(len, parts)):
        raise program.DataError("needs a paper in each of `train`, `val` and `test`")
    return Papers(x, graphs, archive.classes("labels", given["labels"], papers, papers), parts)


def network(data: Papers) -> keras.Model:
    graphs = {key: tso.Graph.keras_input(key) for key in data.graphs}
    ids = {kind: keras.Input([], dtype="int64", name=kind) for kind in ("author", "subject")}
    words = keras.Input(data.x["paper"].shape[1:], name="paper")
    tables = {kind: tso.Table(len(data.x[kind]), WIDTH) for kind in ids}
    papers = keras.layers.Dense(WIDTH)(keras.layers.UnitNormalization()(words))
    x = tso.layers.EmbeddingCollection(tables)(ids) | {"paper": papers}
    for keys in list(graphs), [key for key in graphs if key.endswith("paper")]:
        x = {kind: keras.layers.Dropout(0.5)(rows) for kind, rows in x.items()}
        convs = {key: tso.layers.GATConv(WIDTH // HEADS, HEADS, dropout=0.3) for key in keys}
        x = tso.layers.TypedConv(convs, "mean")(x, graphs)
        x = {kind: keras.layers.ELU()(rows) for kind, rows in x.items()}
    classes = keras.layers.Dense(int(data.labels.max()) + 1, "softmax")(x["paper"])
    return tso.GraphModel((ids | {"paper": words}, graphs), classes)


def macro_f1(data: Papers, part: NDArray[np.int64], chances: Any) -> float:
    score = keras.metrics.F1Score("macro")
    return float(score(np.eye(chances.shape[1])[data.labels[part]], np.asarray(chances)[part]))


def train_and_test(data: Papers, seed: int) -> list[float]:
    """The scores on the validation papers, and from the export on the test papers."""
    keras.utils.set_random_seed(seed)
    model, whole = network(data), (data.x, data.graphs)
    model.compile(tso.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    train, val = (
        tf.data.Dataset.from_tensors((whole, data.labels, np.isin(range(len(data.labels)), part)))
        for part in data.parts[:2]
    )
    stopping = keras.callbacks.EarlyStopping(patience=10, restore_best_weights=True)
    model.fit(
        train,
        validation_data=val,
        epochs=STEPS.value,
        callbacks=[stopping],
        shuffle=False,
        verbose=0,
    )
    chances = deployment.served(model)(whole)
    return [macro_f1(data, part, chances) for part in data.parts[1:]]


def main(path: Path) -> None:
    logging.set_verbosity(logging.WARNING)  # An export is talkative.
    data = read(path)
    scores = np.mean([train_and_test(data, seed) for seed in range(SEEDS.value)], axis=0)
    for name, score in zip(("validation", "test, from the export"), scores, strict=True):
        print(f"{name:<22} macro F1 {score:.4f}")


def generate(folder: Path) -> Path:
    """Each edge of a labelled graph becomes an author of its two ends."""
    data = labelled_graph.read(labelled_graph.generate(folder))
    papers, (val, test) = np.arange(len(data.labels)), np.array_split(data.test, 2)
    np.savez(
        path := folder / "papers.npz",
        paper_features=data.features,
        labels=data.labels,
        paper_author=np.c_[data.edges.ravel(), np.arange(data.edges.size) // 2],
        paper_subject=np.c_[papers, papers % 5],
        train=data.train,
        val=val,
        test=test,
    )
    return path


if __name__ == "__main__":
    program.run(main, generate)
