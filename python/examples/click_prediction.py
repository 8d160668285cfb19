"""Predicts clicks with hashed or dynamic tables and sparse FTRL, beside stock Keras.

python -m python.examples.click_prediction [FLAGS] [LOG.tsv | LOG.tsv.gz]

With `TF_CONFIG` set, it is one worker of a cluster that trains the dynamic model. `{worker}` in the
name of the log stands for its number: docs/distributed.md.
"""

import functools
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from absl import app, flags, logging

import tf_sparse_ops as tso
from python.examples import click_model, criteo, deployment, program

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


def hashed_model() -> keras.Model:
    size = POOL_SIZE.value
    tables = click_model.hashed_tables(size, size // 2 + 1, DIM.value, DTYPE.value)
    return click_model.wide_and_deep(tables, OPTIMIZERS[OPTIMIZER.value][1], SEED.value)


def dynamic_model() -> keras.Model:
    tables = click_model.dynamic_tables(ROWS.value, DIM.value, ADMIT_AFTER.value)
    return click_model.wide_and_deep(tables, OPTIMIZERS[OPTIMIZER.value][1], SEED.value)


def join_cluster() -> tso.distribute.ShardedStrategy:
    if not FOLDER.value:
        raise app.UsageError("With TF_CONFIG set, give a --folder that all the machines share.")
    try:
        return tso.distribute.ShardedStrategy()
    except (TypeError, ValueError) as error:
        sys.exit(f'TF_CONFIG must be JSON with a "cluster" of workers and a "task": {error}')


def on_cluster(path: Path) -> None:
    strategy = join_cluster()
    own_path = Path(str(path).replace("{worker}", str(strategy.worker_index)))
    log = criteo.read(own_path, program.scratch())
    logging.info("%s has %d rows", own_path, log.rows)

    def batches(size: int, *, held_out: bool) -> tf.data.Dataset:
        if own_path == path:
            return log.batches(size, held_out=held_out)
        return strategy.distribute_datasets_from_function(
            lambda _: log.batches(-(-size // strategy.num_workers), held_out=held_out)
        )

    with strategy.scope():
        model = dynamic_model()
        model.compile(model.optimizer, model.loss, metrics=[keras.metrics.AUC(2000)])
    callbacks = [Progress(), tso.callbacks.Checkpoint(FOLDER.value, SAVE_EVERY.value)]
    train = batches(BATCH_SIZE.value, held_out=False)
    model.fit(train, epochs=EPOCHS.value, shuffle=False, callbacks=callbacks, verbose=0)
    _, auc = model.evaluate(batches(4096, held_out=True), verbose=0)
    print(f"dynamic ids   AUC {auc:.4f}")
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

    dynamic = dynamic_model()
    report.append(train_and_score("dynamic ids", dynamic, train, held_out))
    report += [
        score(f"dynamic ids, {mode}", m, held_out) for mode, m in deployment.quantized(dynamic)
    ]
    print("\n".join(report))


if __name__ == "__main__":
    program.run(on_cluster if os.environ.get("TF_CONFIG") else on_one_machine, criteo.generate)
