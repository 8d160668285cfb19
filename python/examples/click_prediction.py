"""Predicts clicks with hashed or dynamic tables and sparse FTRL, beside stock Keras.

python -m python.examples.click_prediction [FLAGS] [LOG.tsv | LOG.tsv.gz]

With `TF_CONFIG` set, it is one task of a cluster that trains the hashed model: docs/distributed.md.
"""

import functools
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from absl import app, flags, logging

import tf_sparse_ops as tso
from python.examples import click_model, cluster, criteo, deployment, program

# For the stock tables, and for ours.
OPTIMIZERS: dict[str, tuple[Callable[..., keras.Optimizer], ...]] = {
    # The same rule as Keras's, so that only the tables differ.
    "ftrl": (keras.optimizers.Ftrl, functools.partial(tso.optimizers.Ftrl, warm_start=False)),
    "adagrad": (tso.optimizers.RowwiseAdagrad, tso.optimizers.RowwiseAdagrad),
}
POOL_SIZE = flags.DEFINE_integer("pool_size", 2**15, "Weights in the hashed pool of vectors.", 1)
ROWS = flags.DEFINE_integer("rows", 2**13, "The most values that get a dynamic row.", 1)
ADMIT_AFTER = flags.DEFINE_integer("admit_after", 8, "Sightings that earn a value its row.", 1)
DIM = flags.DEFINE_integer("dim", 8, "The width of a category's vector.", 1)
EPOCHS = flags.DEFINE_integer("epochs", 3, "Passes over the log.", 1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 128, "Rows in a step.", 1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the initial weights.")
OPTIMIZER = flags.DEFINE_enum("optimizer", "ftrl", list(OPTIMIZERS), "Trains the tables.")
DTYPE = flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "Of the hashed tables.")
BASELINE = flags.DEFINE_bool("baseline", True, "Also train the stock model; slow on a large log.")
FOLDER = flags.DEFINE_string("folder", None, "On a cluster: for checkpoints and the SavedModel.")
SAVE_EVERY = flags.DEFINE_integer("save_every", 1000, "On a cluster: steps to a checkpoint.", 1)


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


def score(name: str, model: keras.Model, held_out: tf.data.Dataset) -> str:
    auc, size = click_model.auc(model, held_out), deployment.table_bytes(model)
    return f"{name:<24} AUC {auc:.4f}   tables {size:>11,} bytes"


def train_and_score(
    name: str, model: keras.Model, train: tf.data.Dataset, held_out: tf.data.Dataset
) -> str:
    logging.info("Training: %s", name)
    progress = Progress()
    model.fit(train, epochs=EPOCHS.value, shuffle=False, callbacks=[progress], verbose=0)
    milliseconds = 1000 * statistics.median(progress.step_seconds)
    return f"{score(name, model, held_out)}   step {milliseconds:.2f} ms"


def steps_per_epoch(log: criteo.Log) -> int:
    held_out_rows = log.rows // criteo.HOLD_OUT_EVERY
    logging.info("%d rows, of which %d are held out", log.rows, held_out_rows)
    return -((held_out_rows - log.rows) // int(BATCH_SIZE.value))


def hashed_model(num_shards: int = 1) -> keras.Model:
    size = POOL_SIZE.value
    tables = click_model.hashed_tables(size, size // 2 + 1, DIM.value, DTYPE.value, num_shards)
    return click_model.wide_and_deep(tables, OPTIMIZERS[OPTIMIZER.value][1], SEED.value)


def on_cluster(path: Path) -> None:
    if not FOLDER.value:
        raise app.UsageError("With TF_CONFIG set, give a --folder that all the machines share.")
    machines = cluster.join()
    # Under parameter servers only the chief gets here, and the workers stream its copy.
    shares_rows = isinstance(machines, cluster.ParameterServers)
    log = criteo.read(path, FOLDER.value if shares_rows else program.scratch())
    steps = EPOCHS.value * steps_per_epoch(log)
    with machines.strategy.scope():
        model = hashed_model(machines.num_shards)
    machines.train(
        model,
        lambda size: log.batches(size, held_out=False).repeat().rebatch(size, True),
        batch_size=BATCH_SIZE.value,
        steps=steps,
        folder=FOLDER.value,
        save_every=SAVE_EVERY.value,
    )
    if machines.is_chief:
        print(score("hashed", model, log.batches(4096, held_out=True)))
        tso.export(model, tf.io.gfile.join(FOLDER.value, "served"), kernels=False)


def on_one_machine(path: Path) -> None:
    log = criteo.read(path, program.scratch())
    steps = steps_per_epoch(log)
    train = log.batches(BATCH_SIZE.value, held_out=False)
    train = train.apply(tf.data.experimental.assert_cardinality(steps))
    held_out = log.batches(4096, held_out=True)

    report = []
    if BASELINE.value:
        lookup = click_model.vocabulary(train)
        tables = click_model.stock_tables(lookup, lookup.vocabulary_size(), DIM.value)
        stock = click_model.wide_and_deep(tables, OPTIMIZERS[OPTIMIZER.value][0], SEED.value)
        report.append(train_and_score("stock, full vocabulary", stock, train, held_out))
    model = hashed_model()
    report.append(train_and_score("hashed", model, train, held_out))

    report.append(score("hashed, reloaded", deployment.reloaded(model), held_out))
    report += [score(f"hashed, {mode}", m, held_out) for mode, m in deployment.quantized(model)]

    tables = click_model.dynamic_tables(ROWS.value, DIM.value, ADMIT_AFTER.value)
    dynamic = click_model.wide_and_deep(tables, OPTIMIZERS[OPTIMIZER.value][1], SEED.value)
    report.append(train_and_score("dynamic ids", dynamic, train, held_out))
    report += [
        score(f"dynamic ids, {mode}", m, held_out) for mode, m in deployment.quantized(dynamic)
    ]
    print("\n".join(report))


if __name__ == "__main__":
    program.run(on_cluster if os.environ.get("TF_CONFIG") else on_one_machine, criteo.generate)
