"""Recommends each user's next item, with two towers that share a dynamic table of string ids.

python -m python.examples.recommend [FLAGS] [RATINGS.npz]
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging
from numpy.typing import NDArray

import tf_sparse_ops as tso
from python.examples import deployment, program, ratings

CAPACITY = flags.DEFINE_integer("capacity", 4096, "The rows that the table starts with.", 1)
DIM = flags.DEFINE_integer("dim", 64, "The width of an item's vector.", 1)
HISTORY = flags.DEFINE_integer("history", 5, "How many of a user's last items to look at.", 1)
ENCODER = flags.DEFINE_enum("encoder", "mean", ["mean", "gru"], "What sums a history up.")
EPOCHS = flags.DEFINE_integer("epochs", 20, "The most passes over the ratings.", 1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 512, "Histories in a step.", 2)
NEGATIVES = flags.DEFINE_integer("negatives", 0, "Items drawn as rivals, beside the batch's.", 0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the initial weights and the order of the examples.")
TOP = 10


class Examples(NamedTuple):
    """Each is `items[end]`, and the user's items before it, which are `items[start:end]`."""

    items: NDArray[np.str_]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    def batches(self, *, trains: bool) -> tf.data.Dataset:
        def batch(starts: tf.Tensor, ends: tf.Tensor) -> tuple[dict[str, Any], tf.Tensor]:
            def since(firsts: tf.Tensor) -> tf.RaggedTensor:
                return tf.gather(items, tf.ragged.range(firsts, ends))

            history, target = (
                since(tf.maximum(starts, ends - HISTORY.value)),
                tf.gather(items, ends),
            )
            seen = history if trains else since(starts)  # Only the search reads this.
            return {"history": history, "seen": seen, "target": target}, target

        items = tf.constant(self.items)
        spans = tf.data.Dataset.from_tensor_slices((self.starts, self.ends))
        spans = spans.shuffle(len(self.ends)) if trains else spans
        return spans.batch(BATCH_SIZE.value).map(batch).prefetch(2)


def split(data: ratings.Ratings) -> list[Examples]:
    """For training, validation and the test, which get each user's last two items."""
    starts, places = np.searchsorted(data.user, data.user), np.arange(len(data.user))
    left = np.searchsorted(data.user, data.user, "right") - places
    parts = [(places > starts) & wanted for wanted in (left > 2, left == 2, left == 1)]
    if not parts[0].any():
        raise program.DataError("needs a user with four ratings")
    return [Examples(data.item.astype(str), starts[part], places[part]) for part in parts]


def two_towers(catalogue: NDArray[np.str_]) -> keras.Model:
    history = keras.Input([None], dtype="string", ragged=True, name="history")
    seen = keras.Input([None], dtype="string", ragged=True, name="seen")
    target = keras.Input([], dtype="string", name="target", optional=True)
    ids, log_q = tso.layers.Catalogue(catalogue, NEGATIVES.value)(target)
    if ENCODER.value == "gru":
        feature = tso.Feature("items", "single", max_length=HISTORY.value)
        encoder = keras.layers.GRU(DIM.value, unroll=True)
    else:
        feature, encoder = tso.Feature("items", "mean"), keras.layers.Dense(DIM.value, "relu")
    embed = tso.layers.EmbeddingCollection(
        {"items": tso.Table(CAPACITY.value, DIM.value, ids="dynamic")},
        {"history": feature, "candidates": "items"},
    )
    vectors = embed({"history": history, "candidates": ids})
    taste = keras.layers.Dense(DIM.value)(encoder(vectors["history"]))
    best = tso.layers.Retrieval(TOP)(taste, vectors["candidates"], target, ids, log_q, exclude=seen)
    return keras.Model({"history": history, "seen": seen, "target": target}, best)


def by_popularity(train: Examples) -> Callable[[dict[str, Any]], tf.Tensor]:
    ids, counts = np.unique(train.items[train.ends], return_counts=True)
    scores, search = tf.constant(counts[:, None], tf.float32), tso.layers.Retrieval(TOP)
    return lambda request: search(
        tf.ones([request["seen"].nrows(), 1]), scores, ids=tf.constant(ids), exclude=request["seen"]
    )


def report(name: str, answer: Callable[[dict[str, Any]], tf.Tensor], examples: Examples) -> None:
    recall = tso.metrics.Recall(TOP)
    for inputs, target in examples.batches(trains=False):
        recall.update_state(target, answer({name: inputs[name] for name in ("history", "seen")}))
    print(f"{name:<20} recall at {TOP}: {float(recall.result()):.4f}")


def main(path: Path) -> None:
    logging.set_verbosity(logging.WARNING)  # An export is talkative.
    keras.utils.set_random_seed(SEED.value)
    train, validation, test = split(ratings.read(path))
    model = two_towers(train.items)
    model.compile(tso.optimizers.Adam(0.005), metrics=[tso.metrics.NDCG(TOP)])
    stopping = keras.callbacks.EarlyStopping(
        f"val_ndcg_at_{TOP}", patience=3, mode="max", restore_best_weights=True
    )
    model.fit(
        train.batches(trains=True),
        validation_data=validation.batches(trains=False),
        epochs=EPOCHS.value,
        shuffle=False,
        callbacks=[stopping],
        verbose=0,
    )
    print(f"validation NDCG at {TOP} was {stopping.best:.3f}, in epoch {stopping.best_epoch + 1}")

    report("popularity", by_popularity(train), test)
    report("two towers", lambda request: model(request | {"target": None}), test)
    for mode in None, "int8", "int4":
        report(f"served as {mode or 'float32'}", deployment.served(model, mode), test)


if __name__ == "__main__":
    program.run(main, ratings.generate)
