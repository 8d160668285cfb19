"""What it costs a dynamic table to grow, to replace rows, and to reach a server.

python -m python.benchmarks.live_tables [--rows=N]
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags

import tf_sparse_ops as tso
from python.benchmarks.measure import alone, median_seconds, watch_memory

ROWS = flags.DEFINE_integer("rows", 10_000_000, "The rows of the largest table.", 100_000)
BATCH, WIDTH, STRING_TABLES = 8192, 16, 26


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _model(rows: int, max_rows: int | None = None) -> keras.Model:
    ids = keras.Input([1], dtype="int64")
    tables = {"t": tso.Table(rows, WIDTH, ids="dynamic", max_rows=max_rows)}
    vectors = tso.layers.EmbeddingCollection(tables, concat=True)(ids)
    model = keras.Model(ids, keras.layers.Dense(1)(keras.layers.Dense(64, "relu")(vectors)))
    model.compile(tso.optimizers.Adagrad(), "mse")
    return model


def _train(model: keras.Model, first: int, end: int) -> None:
    """Every id is new."""
    numbers = tf.data.Dataset.range(first, end - BATCH + 1, BATCH)
    offsets = tf.range(BATCH, dtype=tf.int64)[:, None]
    data = numbers.map(lambda start: ((start + offsets) * 999_983, tf.ones(BATCH)))
    model.fit(data, shuffle=False, verbose=0)


def _growth(first_rows: int, rows: int) -> tuple[float, float]:
    _train(_model(BATCH), 0, BATCH)  # TensorFlow's start is no part of the cost.
    peak = watch_memory()
    return _seconds(lambda: _train(_model(first_rows), 0, rows)), peak() / 1e9


def _step_ms(rows: int, is_full: bool) -> float:
    more = min(rows, 300 * BATCH)
    model = _model(rows, rows) if is_full else _model(rows + more)
    _train(model, 0, rows)
    return 1000 * _seconds(lambda: _train(model, rows, rows + more)) / (more // BATCH)


def _delta(rows: int, kernels: bool) -> list[float]:
    """Its bytes over those of its rows, its seconds, and those of an export."""
    _train(model := _model(rows), 0, rows)
    changed, served = max(rows // 100 // BATCH, 1) * BATCH, []
    with tempfile.TemporaryDirectory() as folder:
        export, delta = Path(folder, "export"), Path(folder, "delta")
        whole = _seconds(lambda: tso.export(model, export, kernels=kernels, updatable=True))
        whole += _seconds(lambda: served.append(tf.saved_model.load(export)))
        for _ in range(2):  # The first update of a server also optimizes its graph.
            _train(model, 0, changed)
            written = _seconds(lambda: tso.export_delta(model, delta))
            applied = _seconds(lambda: served[0].update(delta.read_bytes()))
        return [delta.stat().st_size / (4 * WIDTH * changed), written, applied, whole]


def _export_of_strings(is_ours: bool, rows: int) -> list[float]:
    """Seconds to write, to load and to answer first, and then milliseconds to answer."""
    words = np.char.add("word ", np.arange(rows).astype(str))
    names = [f"f{number}" for number in range(STRING_TABLES)]
    inputs = {name: keras.Input([], dtype="string", name=name) for name in names}
    if is_ours:
        tables = dict.fromkeys(names, tso.Table(rows, WIDTH, ids="dynamic"))
        vectors = (embed := tso.layers.EmbeddingCollection(tables, concat=True))(inputs)
        embed(dict.fromkeys(names, tf.constant(words)), training=True)
    else:
        found = (keras.layers.StringLookup(vocabulary=words)(inputs[name]) for name in names)
        each = [keras.layers.Embedding(rows + 1, WIDTH)(ids) for ids in found]
        vectors = keras.layers.Concatenate()(each)
    model = keras.Model(inputs, keras.layers.Dense(1)(vectors))
    request, served = dict.fromkeys(names, tf.constant(words[:32])), []
    with tempfile.TemporaryDirectory() as folder:
        ours = lambda: tso.export(model, folder, kernels=False)  # noqa: E731
        written = _seconds(ours if is_ours else lambda: model.export(folder, verbose=False))
        loaded = _seconds(lambda: served.append(tf.saved_model.load(folder)))
    first = _seconds(answer := lambda: [served[0].serve(request)])
    return [written, loaded, first, 1000 * median_seconds(answer, 1)]


def main(_: list[str]) -> None:
    def show(work: str, figures: Any) -> None:
        print(f"| {work} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)

    os.environ.update(CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="3")
    rows = ROWS.value
    print(f"| Training on {rows:,} new ids | Seconds | Peak GB |\n|---|--:|--:|")
    for first in 1000, rows:
        show(f"From {first:,} rows", alone(_growth, first, rows))
    print("\n| Milliseconds for a step | With room | Replacing |\n|---|--:|--:|")
    for size in rows // 10, rows:
        show(f"{size:,} rows", [alone(_step_ms, size, is_full) for is_full in (False, True)])
    print("\n| A delta of 1% | Size over its rows' | Write: s | Apply: s | An export: s |")
    print("|---|--:|--:|--:|--:|")
    for kernels in True, False:
        show(f"`kernels={kernels}`", alone(_delta, rows, kernels))
    print("\n| 26 tables of strings | Write: s | Load: s | First request: s | Later: ms |")
    print("|---|--:|--:|--:|--:|")
    for name, is_ours in ("Ours, `kernels=False`", True), ("`StringLookup`", False):
        show(name, alone(_export_of_strings, is_ours, rows // 1000))


if __name__ == "__main__":
    app.run(main)
