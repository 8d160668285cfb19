"""Recommends each user's next item, with two towers that share a dynamic table of items.

python -m python.examples.recommend [FLAGS] [RATINGS.npz]
"""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging
from numpy.typing import NDArray

import tf_sparse_ops as tso
from python.examples import deployment, program, ratings

CAPACITY = flags.DEFINE_integer("capacity", 4096, "The most items that get a vector.", 1)
DIM = flags.DEFINE_integer("dim", 64, "The width of an item's vector.", 1)
HISTORY = flags.DEFINE_integer("history", 5, "How many of a user's last items to look at.", 1)
ENCODER = flags.DEFINE_enum("encoder", "mean", ["mean", "gru"], "What sums a history up.")
EPOCHS = flags.DEFINE_integer("epochs", 8, "Passes over the ratings.", 1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 512, "Histories in a step.", 2)
NEGATIVES = flags.DEFINE_integer("negatives", 2048, "Items drawn as rivals in a step.", 1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the initial weights and the order of the examples.")
TOP = 10


class Examples(NamedTuple):
    """Each is an item, and the user's items before it, which are `items[starts:ends]`."""

    items: NDArray[np.int64]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    def histories(self, chosen: Any) -> tf.RaggedTensor:
        starts, ends = (tf.gather(each, chosen) for each in (self.starts, self.ends))
        return tf.gather(
            self.items, tf.ragged.range(tf.maximum(starts, ends - HISTORY.value), ends)
        )


def split(data: ratings.Ratings) -> tuple[Examples, Examples]:
    """The training examples, and each user's last item."""
    starts, places = np.searchsorted(data.user, data.user), np.arange(len(data.user))
    is_last = np.append(data.user[1:] != data.user[:-1], True)
    train, test = ((places > starts) & wanted for wanted in (~is_last, is_last))
    if not train.any():
        raise program.DataError("needs a user with three ratings")
    return Examples(data.item, starts[train], places[train]), Examples(
        data.item, starts[test], places[test]
    )


def two_towers() -> keras.Model:
    """Scores every candidate for every history, as `[histories, candidates]`."""
    history = keras.Input([None], dtype="int64", ragged=True, name="history")
    candidates = keras.Input([], dtype="int64", name="candidates")
    is_sequence = ENCODER.value == "gru"
    embed = tso.layers.EmbeddingCollection(
        {"items": tso.Table(CAPACITY.value, DIM.value, ids="dynamic")},
        {
            "history": tso.Feature("items", "single", max_length=HISTORY.value)
            if is_sequence
            else tso.Feature("items", "mean"),
            "candidates": "items",
        },
    )
    inputs = {"history": history, "candidates": candidates}
    vectors = embed(inputs)
    encoder = (
        keras.layers.GRU(DIM.value, unroll=True)
        if is_sequence
        else keras.layers.Dense(DIM.value, "relu")
    )
    taste = keras.layers.Dense(DIM.value)(encoder(vectors["history"]))
    return keras.Model(inputs, keras.ops.einsum("hd,cd->hc", taste, vectors["candidates"]))


def batches(train: Examples) -> tf.data.Dataset:
    """A history's own next item must beat items drawn evenly from all that there are."""
    catalogue = np.unique(train.items[train.ends])

    def batch(chosen: tf.Tensor) -> tuple[dict[str, Any], tf.Tensor]:
        targets = tf.gather(train.items, tf.gather(train.ends, chosen))
        drawn = tf.random.shuffle(catalogue)[: NEGATIVES.value]
        candidates, labels = tf.unique(tf.concat([targets, drawn], axis=0))
        return {"history": train.histories(chosen), "candidates": candidates}, labels[
            : tf.size(chosen)
        ]

    numbers = tf.data.Dataset.range(len(train.ends)).shuffle(len(train.ends))
    return numbers.batch(BATCH_SIZE.value).map(batch).prefetch(2)


def recall(
    score: Callable[[tf.RaggedTensor], Any], test: Examples, catalogue: NDArray[np.int64]
) -> float:
    """How often the held-out item is among the best of those that its user has not seen."""
    hits, columns = 0, np.searchsorted(catalogue, test.items)
    for chosen in np.array_split(np.arange(len(test.ends)), -(-len(test.ends) // 256)):
        all_scores = np.broadcast_to(score(test.histories(chosen)), [len(chosen), len(catalogue)])
        for scores, start, end in zip(
            all_scores, test.starts[chosen], test.ends[chosen], strict=True
        ):
            rivals = np.delete(scores, columns[start : end + 1])
            hits += bool(np.count_nonzero(rivals >= scores[columns[end]]) < TOP)
    return hits / len(test.ends)


def main(path: Path) -> None:
    logging.set_verbosity(logging.WARNING)  # An export is talkative.
    keras.utils.set_random_seed(SEED.value)
    train, test = split(ratings.read(path))
    model = two_towers()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tso.optimizers.Adam(0.005), loss)
    model.fit(batches(train), epochs=EPOCHS.value, shuffle=False, verbose=0)

    catalogue = np.unique(test.items)
    counts = np.bincount(
        np.searchsorted(catalogue, np.delete(test.items, test.ends)), minlength=len(catalogue)
    )
    print(f"{'popularity':<20} recall at {TOP}: {recall(lambda _: counts, test, catalogue):.4f}")

    def report(name: str, model: keras.Model, call: Callable[..., Any]) -> None:
        ids = tf.constant(catalogue)
        score = recall(lambda seen: call({"history": seen, "candidates": ids}), test, catalogue)
        size = deployment.table_bytes(model)
        print(f"{name:<20} recall at {TOP}: {score:.4f}   tables {size:>9,} bytes")

    report("two towers", model, model)
    for name, copy in ("float32", deployment.reloaded(model)), *deployment.quantized(model):
        with TemporaryDirectory() as folder:
            tso.export(copy, folder, kernels=False)
            served = tf.saved_model.load(folder)
        report(f"served as {name}", copy, served.serve)


if __name__ == "__main__":
    program.run(main, ratings.generate)
