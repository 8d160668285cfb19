"""What it costs to build, save, restore and shard a table that takes much of the memory.

python -m python.benchmarks.large_table [--rows=N]
"""

import os
import tempfile
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import tf_sparse_ops as tso
from python.benchmarks import inputs, report
from python.benchmarks.contenders import graph_mode
from python.benchmarks.measure import Measurement, alone, measure, peak_resident_bytes

ROWS = flags.DEFINE_integer("rows", 4_000_000, "The rows of the table, which is 64 wide.", 4)
SECONDS = flags.DEFINE_float("seconds", 2, "How long to repeat a training step for.", 0)
WIDTH, BATCH, BAG = 64, 8192, 30
ACTIONS: dict[str, Callable[[keras.Model, str], Any]] = {
    "build": lambda model, path: None,
    "save a `tso.checkpoint`": lambda model, path: tso.checkpoint(model).write(path),
    "restore it": lambda model, path: tso.checkpoint(model).read(path).assert_consumed(),
    "save a `.weights.h5`": lambda model, path: model.save_weights(f"{path}.weights.h5"),
    "load it": lambda model, path: model.load_weights(f"{path}.weights.h5"),
}


def _model(rows: int, shards: int) -> keras.Model:
    table = tso.layers.EmbeddingBag(rows, WIDTH, num_shards=shards)
    model = keras.Sequential([keras.Input([BAG], dtype="int64"), table, keras.layers.Dense(1)])
    model.compile(tso.optimizers.RowwiseAdagrad(), "mse")
    model.optimizer.build(model.trainable_weights)
    return model


def _peak_of(action: str, rows: int, shards: int, folder: str) -> float:
    """The peak, table included, in tables. A load reads what the save before it wrote."""
    _model(shards, shards)  # TensorFlow's start is no part of the cost.
    peak = peak_resident_bytes(
        lambda: [ACTIONS[action](_model(rows, shards), f"{folder}/{shards}")]
    )
    return peak / (4 * rows * WIDTH)


def _training_step(rows: int, shards: int, seconds: float) -> Measurement:
    rng, model = np.random.default_rng(0), _model(rows, shards)
    ids = tf.constant(inputs.draw(rng, "zipf", BATCH * BAG, rows).reshape(BATCH, BAG))
    labels = tf.constant(rng.standard_normal(BATCH, np.float32))
    step = lambda: [model.train_on_batch(ids, labels)]  # noqa: E731
    return measure("ours", step, graph_mode.to_numpy, seconds, graph_mode.peak_bytes)


def main(_: list[str]) -> None:
    os.environ.update(CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="3")
    print("| Work | One weight | Four shards |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for action in ACTIONS:
            peaks = [alone(_peak_of, action, ROWS.value, shards, folder) for shards in (1, 4)]
            print(f"| {action}: peak, in tables | {peaks[0]:.2f} | {peaks[1]:.2f} |", flush=True)
    steps = [alone(_training_step, ROWS.value, shards, SECONDS.value) for shards in (1, 4)]
    print(f"| training step: ms | {' | '.join(map(report.milliseconds, steps))} |")
    print(
        f"| training step: further MB | {' | '.join(f'{s.peak_bytes / 1e6:.0f}' for s in steps)} |"
    )


if __name__ == "__main__":
    app.run(main)
