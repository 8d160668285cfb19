"""What a collection's training step costs, beside that of a layer for each table.

python -m python.benchmarks.collection [--seconds=S]
"""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import tf_sparse_ops as tso
from python.benchmarks import inputs
from python.benchmarks.measure import alone

SECONDS = flags.DEFINE_float("seconds", 6, "How long the models of one row take turns for.", 0)
SCALE = flags.DEFINE_float("scale", 1, "Multiplies the rows of every table.", 0)
BATCH, BATCHES = 2048, 16
KINDS = "layers", "index", "dynamic"
Batch = tuple[dict[str, Any], tf.Tensor]


def _model(kind: str, rows: Sequence[int], dim: int, ragged: bool) -> keras.Model:
    shape = [None] if ragged else []
    ids = {
        f"f{i}": keras.Input(shape, dtype="int64", ragged=ragged, name=f"f{i}")
        for i in range(len(rows))
    }
    if kind == "layers":
        combiner = "sum" if ragged else "single"
        bags = (tso.layers.EmbeddingBag(size, dim, combiner) for size in rows)
        x = keras.layers.Concatenate()(
            [bag(ids[name]) for bag, name in zip(bags, ids, strict=True)]
        )
    else:
        tables = {
            name: tso.Table(size, dim, ids=kind) for name, size in zip(ids, rows, strict=True)
        }
        x = tso.layers.EmbeddingCollection(tables, concat=True)(ids)
    model = keras.Model(ids, keras.layers.Dense(1)(keras.layers.Dense(64, "relu")(x)))
    model.compile(
        tso.optimizers.Split(tso.optimizers.RowwiseAdagrad(), keras.optimizers.Adam()), "mse"
    )
    return model


def _batches(rows: Sequence[int], ragged: bool) -> list[Batch]:
    rng, columns = np.random.default_rng(0), {}
    for number, size in enumerate(rows):
        lengths = rng.integers(1, 41 if ragged else 2, BATCHES * BATCH)
        ids = tf.constant(inputs.draw(rng, "zipf", lengths.sum(), size))
        columns[f"f{number}"] = tf.RaggedTensor.from_row_lengths(ids, lengths) if ragged else ids
    labels = tf.constant(rng.standard_normal(BATCH, np.float32))
    return [
        ({name: ids[first : first + BATCH] for name, ids in columns.items()}, labels)
        for first in range(0, BATCHES * BATCH, BATCH)
    ]


def _any_length(batch: Batch) -> Any:
    def spec(value: Any) -> tf.TypeSpec:
        if isinstance(value, tf.RaggedTensor):
            return tf.RaggedTensorSpec([None, None], tf.int64)
        return tf.TensorSpec([None], value.dtype)

    return tf.nest.map_structure(spec, batch)


def _medians_ms(steps: Sequence[Callable[[Batch], Any]], batches: Sequence[Batch]) -> list[float]:
    """The steps take turns, after a first pass that traces them and admits the ids."""
    for step, batch in itertools.product(steps, batches):
        step(batch)
    times: list[list[float]] = [[] for _ in steps]
    while not times[0] or sum(map(sum, times)) < SECONDS.value:
        for (step, own), batch in itertools.product(zip(steps, times, strict=True), batches):
            start = time.perf_counter()
            step(batch)
            own.append(time.perf_counter() - start)
    return [1000 * statistics.median(own) for own in times]


def _step_ms(rows: Sequence[int], dim: int, ragged: bool) -> list[float]:
    rows = [max(round(size * SCALE.value), 1) for size in rows]
    batches, steps = _batches(rows, ragged), []
    for kind in KINDS:
        model = _model(kind, rows, dim, ragged)
        model.optimizer.build(model.trainable_weights)
        steps.append(tf.function(model.train_step, [_any_length(batches[0])], autograph=False))
    return _medians_ms(steps, batches)


def _seconds_to_a_first_step(kind: str, features: int) -> float:
    rows = [1000] * features
    batch, start = _batches(rows, ragged=False)[0], time.perf_counter()
    _model(kind, rows, 16, ragged=False).train_on_batch(*batch)
    return time.perf_counter() - start


def main(_: list[str]) -> None:
    def show(work: str, figures: Sequence[float]) -> None:
        print(f"| {work} | {' | '.join(f'{figure:.1f}' for figure in figures)} |", flush=True)

    print("| Work | A layer for each table | Collection | With dynamic ids |\n|---|--:|--:|--:|")
    show(
        "200 features: seconds to a first step",
        [alone(_seconds_to_a_first_step, kind, 200) for kind in KINDS],
    )
    show("26 one-hot tables: ms", _step_ms(np.geomspace(3, 2e6, 26).tolist(), 16, ragged=False))
    show("8 tables of bags: ms", _step_ms([500_000] * 8, 64, ragged=True))


if __name__ == "__main__":
    app.run(main)
