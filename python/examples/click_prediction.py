"""Predicts clicks with hashed tables and sparse FTRL, beside the same model in stock Keras.

python -m python.examples.click_prediction [FLAGS] [LOG.tsv | LOG.tsv.gz]
"""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging

import tf_sparse_ops as tso
from python.examples import criteo, program

POOL_SIZE = flags.DEFINE_integer("pool_size", 2**15, "Weights in the hashed pool of vectors.", 1)
DIM = flags.DEFINE_integer("dim", 8, "The width of a category's vector.", 1)
EPOCHS = flags.DEFINE_integer("epochs", 3, "Passes over the log.", 1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 128, "Rows in a step.", 1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the initial weights.")
BASELINE = flags.DEFINE_bool("baseline", True, "Also train the stock model; slow on a large log.")

Tables = Callable[[keras.KerasTensor], tuple[keras.KerasTensor, keras.KerasTensor]]


def hashed_tables(ids: keras.KerasTensor) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """A vector for each field, and the sum of one weight for each."""
    size = POOL_SIZE.value
    vectors = tso.layers.HashedEmbeddingBag(size, DIM.value, "single", name="vectors")
    weights = tso.layers.HashedEmbeddingBag(size // 2 + 1, 1, "sum", seed=1, name="weights")
    return vectors(ids), weights(ids)


def full_tables(train: tf.data.Dataset) -> Tables:
    """The same, with a row of its own for every value in the training data."""
    chunks = [np.unique(features["ids"]) for features, _ in train.rebatch(2**16)]
    lookup = keras.layers.IntegerLookup(vocabulary=np.unique(np.concatenate(chunks)))

    def tables(ids: keras.KerasTensor) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        rows, size = lookup(ids), lookup.vocabulary_size()
        vectors = keras.layers.Embedding(size, DIM.value, name="vectors")(rows)
        return vectors, keras.ops.sum(keras.layers.Embedding(size, 1, name="weights")(rows), axis=1)

    return tables


def wide_and_deep(tables: Tables, ftrl: type[keras.optimizers.Ftrl]) -> keras.Model:
    keras.utils.set_random_seed(SEED.value)
    # Made before the tables draw their seeds, so that both models start from the same layers.
    deep = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
    counts = keras.Input([criteo.NUM_COUNTS], name="counts")
    ids = keras.Input([criteo.NUM_CATEGORIES], dtype="int64", name="ids")
    vectors, wide = tables(ids)
    logit = wide + deep(keras.ops.concatenate([counts, keras.layers.Flatten()(vectors)], axis=1))
    model = keras.Model({"counts": counts, "ids": ids}, keras.ops.sigmoid(logit))

    for_tables = ftrl(0.05, initial_accumulator_value=1e-3)
    optimizers = keras.optimizers.OptimizerMap(
        keras.optimizers.Adam(0.003), {".*/embeddings": for_tables}
    )
    model.compile(keras.optimizers.MultiOptimizer(optimizers), "binary_crossentropy")
    return model


class Progress(keras.callbacks.Callback):
    """Logs the loss, and times each step."""

    def __init__(self) -> None:
        super().__init__()
        self.step_seconds: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._start = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.step_seconds.append(time.perf_counter() - self._start)
        if batch % 1000 == 999:
            logging.info("  step %d: loss %.4f", batch + 1, logs["loss"])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logging.info("  epoch %d of %d: loss %.4f", epoch + 1, self.params["epochs"], logs["loss"])


class Int8Bag(keras.layers.Layer):
    """Serves a trained "single" or "sum" bag from an int8 copy of its pool."""

    def __init__(self, trained: tso.layers.HashedEmbeddingBag) -> None:
        super().__init__(name=trained.name)
        self.pooled = trained.combiner == "sum"
        self.hashing: dict[str, Any] = {
            "dim": trained.output_dim,
            "hash": trained.hash,
            "seed": trained.seed,
        }
        pool = trained.embeddings.value
        self.scale = tf.reduce_max(tf.abs(pool)) / 127
        self.embeddings = tso.stochastic_cast(pool / self.scale, tf.int8, seed=[SEED.value, 0])

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        positions = tso.hashed_positions(self.embeddings.shape, ids, **self.hashing)
        levels = tf.gather(tf.reshape(self.embeddings, [-1]), positions)
        vectors = tf.cast(levels, tf.float32) * self.scale
        return tf.reduce_sum(vectors, axis=1) if self.pooled else vectors


def with_int8_tables(model: keras.Model) -> keras.Model:
    def swap(layer: keras.layers.Layer) -> keras.layers.Layer:
        return Int8Bag(layer) if isinstance(layer, tso.layers.HashedEmbeddingBag) else layer

    return keras.models.clone_model(model, clone_function=swap)


def score(name: str, model: keras.Model, held_out: tf.data.Dataset) -> str:
    auc = keras.metrics.AUC(num_thresholds=2000)
    for features, clicks in held_out:
        auc.update_state(clicks, model.predict_on_batch(features))
    tables = [np.asarray(model.get_layer(table).embeddings) for table in ("vectors", "weights")]
    return f"{name:<24} AUC {auc.result():.4f}   tables {sum(t.nbytes for t in tables):>11,} bytes"


def train_and_score(
    name: str, model: keras.Model, train: tf.data.Dataset, held_out: tf.data.Dataset
) -> str:
    logging.info("Training: %s", name)
    progress = Progress()
    model.fit(train, epochs=EPOCHS.value, shuffle=False, callbacks=[progress], verbose=0)
    milliseconds = 1000 * statistics.median(progress.step_seconds)
    return f"{score(name, model, held_out)}   step {milliseconds:.2f} ms"


def main(path: Path) -> None:
    rows = criteo.check(path)
    held_out_rows = rows // criteo.HOLD_OUT_EVERY
    logging.info("%d rows, of which %d are held out", rows, held_out_rows)
    steps = -((held_out_rows - rows) // BATCH_SIZE.value)
    train = criteo.batches(path, BATCH_SIZE.value, held_out=False)
    train = train.apply(tf.data.experimental.assert_cardinality(steps))
    held_out = criteo.batches(path, 4096, held_out=True)

    report = []
    if BASELINE.value:
        stock = wide_and_deep(full_tables(train), keras.optimizers.Ftrl)
        report.append(train_and_score("stock, full vocabulary", stock, train, held_out))
    model = wide_and_deep(hashed_tables, tso.optimizers.Ftrl)
    report.append(train_and_score("hashed", model, train, held_out))

    with TemporaryDirectory() as folder:
        model.save(Path(folder, "clicks.keras"))
        reloaded = keras.saving.load_model(Path(folder, "clicks.keras"))
    report.append(score("hashed, reloaded", reloaded, held_out))
    report.append(score("hashed, served as int8", with_int8_tables(reloaded), held_out))
    print("\n".join(report))


if __name__ == "__main__":
    program.run(main, criteo.generate)
