"""The latency of exported models: with our kernels, portable, and the same model in stock Keras.

python -m python.benchmarks.serving [--only=REGEX] [--seconds=S] [--from_python]
"""

import itertools
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags, logging
from tensorflow.core.protobuf.config_pb2 import CallableOptions

import tf_sparse_ops as tso
from python.benchmarks import serving_models as models
from python.benchmarks.inputs import Array

ONLY = flags.DEFINE_string("only", "", "Times the models whose titles match this.")
SECONDS = flags.DEFINE_float("seconds", 6, "How long the exports of one row take turns for.", 0)
SCALE = flags.DEFINE_float("scale", 1, "Multiplies the rows of every table.", 0)
FEATURES = flags.DEFINE_integer("features", 26, "How many features a model has.", 1)
FOLDER = flags.DEFINE_string("folder", None, "Keeps the exports, and uses those that it has.")
FROM_PYTHON = flags.DEFINE_bool("from_python", False, "Calls what `tf.saved_model.load` gives.")
KINDS, BATCHES, THREADS = ("kernels", "portable", "stock"), (1, 32, 1024), (1, 4)
REQUESTS, TURN_SECONDS = 16, 0.1

Call = Callable[[], Any]
Server = Callable[[Mapping[str, Array]], Call]
"""Prepares a request, so that only the call is timed."""


def _exported(case: models.Case, kind: str, folder: str) -> str:
    path = Path(folder, f"{case.title}, {kind}, {SCALE.value}")
    if not path.exists():
        model = models.model(case, SCALE.value, stock=kind == "stock")
        # `model.export` would make the stock model's ragged inputs dense.
        tso.export(model, path, kernels=kind != "portable")
    return str(path)


def _in_a_session(path: str) -> Server:
    """As a server runs it. Python takes longer to bind 26 arguments than a small batch takes."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], path)
    signature = loaded.signature_def["serving_default"]
    names = list(signature.inputs)
    feeds = [signature.inputs[name].name for name in names]
    options = CallableOptions(feed=feeds, fetch=[signature.outputs["output_0"].name])
    run = session._make_callable_from_options(options)  # The public way does work in Python.

    def prepare(request: Mapping[str, Array]) -> Call:
        arrays = [request[name] for name in names]
        return lambda: run(*arrays)[0]

    return prepare


def _from_python(path: str) -> Server:
    loaded = tf.saved_model.load(path)

    def prepare(request: Mapping[str, Array]) -> Call:
        tensors = {name: tf.constant(array) for name, array in request.items()}
        return lambda: loaded.signatures["serving_default"](**tensors)["output_0"].numpy()

    return prepare


def _turn(calls: Sequence[Call], first: int) -> list[float]:
    """One client, which sends its next request as soon as it has an answer."""
    times: list[float] = []
    deadline = time.perf_counter() + min(TURN_SECONDS, SECONDS.value)
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        calls[(first + len(times)) % len(calls)]()
        times.append(time.perf_counter() - start)
    return times


def _latencies(calls_of_kinds: Sequence[Sequence[Call]], threads: int) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in calls_of_kinds]
    deadline = time.perf_counter() + SECONDS.value
    with ThreadPoolExecutor(threads) as clients:
        while not times[0] or time.perf_counter() < deadline:
            for calls, own in zip(calls_of_kinds, times, strict=True):
                firsts = range(len(own), len(own) + threads)
                own += itertools.chain(*clients.map(partial(_turn, calls), firsts))
    return times


def _rows(case: models.Case, folder: str) -> Iterator[str]:
    load = _from_python if FROM_PYTHON.value else _in_a_session
    servers = [load(_exported(case, kind, folder)) for kind in KINDS]
    for batch in BATCHES:
        requests = list(itertools.islice(models.requests(case, SCALE.value, batch), REQUESTS))
        calls = [list(map(server, requests)) for server in servers]
        *ours, stock = ([call() for call in own] for own in calls)
        for kind, answers in zip(KINDS, ours, strict=False):
            np.testing.assert_allclose(answers, stock, atol=1e-5, err_msg=f"{kind} and stock")
        for threads in THREADS:
            ms = [1000 * np.percentile(each, [50, 99]) for each in _latencies(calls, threads)]
            cells = [f"{median:.3f} / {tail:.2f}" for median, tail in ms]
            cells += [f"{ms[-1][0] / median:.2f}" for median, _ in ms[:-1]]
            yield f"| {case.title} | {batch:,} | {threads} | {' | '.join(cells)} |"


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    tf.get_logger().setLevel("ERROR")
    every_case = models.cases(FEATURES.value)
    cases = [case for case in every_case if re.search(ONLY.value, case.title)]
    if not cases:
        raise app.UsageError(f"--only matches none of {[case.title for case in every_case]}")
    print("Milliseconds, as median / 99th percentile. A gain is stock's median over ours.\n")
    print(
        "| Model | Batch | Threads | Kernels | Portable | Stock | Kernels' gain | Portable's gain |"
    )
    print("|---" + "|--:" * 7 + "|")
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            for row in _rows(case, FOLDER.value or scratch):
                print(row, flush=True)


if __name__ == "__main__":
    app.run(main)
