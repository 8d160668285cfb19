"""Predicts each person's next item with a small transformer, and exports it.

python -m python.examples.next_item [FLAGS] [PURCHASES.npz]
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging

import tf_sparse_ops as tso
from python.examples import archive, deployment, program, ratings, transformer

EPOCHS = flags.DEFINE_integer("epochs", 80, "The most passes over the histories.", 1)
DROPOUT = flags.DEFINE_float("dropout", 0.5, "The rate of every dropout layer.", 0, 0.99)
LEARNING_RATE = flags.DEFINE_float("learning_rate", 0.002, "Adam's.", 0)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the initial weights, the order and the dropout.")
BATCH_SIZE, TOP = 256, 10


def read(path: Path) -> tf.RaggedTensor:
    """The histories of the people with an item to train on, to validate and to test."""
    items, splits = map(archive.flat, archive.read(path, "items", "row_splits").values())
    items = archive.integers("items", items, (items.size,), np.iinfo(np.int64).max)
    splits = archive.integers("row_splits", splits, (splits.size,), len(items) + 1)
    if not len(splits) or splits[0] or splits[-1] != len(items) or (np.diff(splits) < 0).any():
        raise program.DataError(f"`row_splits` must rise from 0 to {len(items)}")
    if not (is_long := np.diff(splits) >= 4).any():
        raise program.DataError("needs a person with four items")
    return tf.gather(tf.RaggedTensor.from_row_splits(items, splits), np.flatnonzero(is_long))


def batches(histories: tf.RaggedTensor, *, trains: bool) -> tf.data.Dataset:
    """Training predicts every item of a history from those before it, and scoring only the last."""

    def batch(people: tf.Tensor) -> tuple[dict[str, Any], tf.Tensor]:
        items = tf.gather(histories, people)
        seen, last = items[:, :-1], items[:, -1:]
        targets = items[:, 1:] if trains else tf.concat([-tf.ones_like(seen[:, 1:]), last], axis=1)
        return {"seen": seen, "targets": targets[:, -transformer.LENGTH :]}, last.values

    people = tf.data.Dataset.range(histories.nrows())
    people = people.shuffle(people.cardinality()) if trains else people
    return people.batch(BATCH_SIZE).map(batch).prefetch(2)


def main(path: Path) -> None:
    logging.set_verbosity(logging.WARNING)  # An export is talkative.
    keras.utils.set_random_seed(SEED.value)
    histories = read(path)
    model = transformer.next_item_model(np.unique(histories.values), DROPOUT.value, TOP)
    metrics = [tso.metrics.HitRate(TOP), tso.metrics.NDCG(TOP)]
    model.compile(tso.optimizers.Adam(LEARNING_RATE.value), metrics=metrics)
    stopping = keras.callbacks.EarlyStopping(
        f"val_ndcg_at_{TOP}", patience=8, mode="max", restore_best_weights=True
    )
    run = model.fit(
        batches(histories[:, :-2], trains=True),
        validation_data=batches(histories[:, :-1], trains=False),
        epochs=EPOCHS.value,
        shuffle=False,
        callbacks=[stopping],
        verbose=0,
    )
    validated = run.history[f"val_hit_rate_at_{TOP}"][stopping.best_epoch]
    print(f"validation, after epoch {stopping.best_epoch + 1}: hit rate at {TOP}: {validated:.4f}")

    served = deployment.served(model)
    metrics = [tso.metrics.HitRate(TOP), tso.metrics.NDCG(TOP)]
    for inputs, last in batches(histories, trains=False):
        best = served({"seen": inputs["seen"]})
        for metric in metrics:
            metric.update_state(last, best)
    for name, metric in zip(("hit rate", "NDCG"), metrics, strict=True):
        print(f"test, from the export: {name} at {TOP}: {float(metric.result()):.4f}")


def generate(folder: Path) -> Path:
    data = ratings.read(ratings.generate(folder, users=1000, each=12))
    splits = np.searchsorted(data.user, np.arange(1, data.user.max() + 2))
    np.savez(path := folder / "purchases.npz", items=data.item, row_splits=splits)
    return path


if __name__ == "__main__":
    program.run(main, generate)
