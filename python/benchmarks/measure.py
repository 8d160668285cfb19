"""Times one way of doing a case, and sums up its results so that they can be compared."""

import contextlib
import ctypes
import itertools
import multiprocessing
import re
import socket
import statistics
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from python.benchmarks.inputs import Array

Step = Callable[[], Sequence[Any]]
Ways = Iterator[tuple[str, Step]]
"""What a contender's function yields: a name and a step for each way it has of doing the op."""

FTRL_SETTINGS = {"lr": 0.5, "l1": 0.25, "l2": 0.125}


class SparseRows(NamedTuple):
    rows: Array
    values: Array
    size: int


class SelfTimed(list[Any]):
    """The results of a call that knows best how long its steps took."""

    def __init__(self, results: Sequence[Any], seconds: float) -> None:
        super().__init__(results)
        self.seconds = seconds


class Measurement(NamedTuple):
    way: str
    seconds: float
    peak_bytes: int
    """Above what the process held before the call, results included."""
    digests: list[Array]

    def agrees_with(self, other: "Measurement", tolerance: float) -> bool:
        return all(
            np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)
            for ours, theirs in zip(self.digests, other.digests, strict=True)
        )


def _digest(result: Array | SparseRows) -> Array:
    """A random weighted sum of each row: small, and the same for a sparse and a dense gradient."""
    if isinstance(result, SparseRows):
        return np.bincount(result.rows, _digest(result.values), result.size)
    rows = result.reshape(*result.shape[:1] or [1], -1)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, rows.shape[1])
    sums: Array = np.einsum("rc,c->r", rows, weights)
    return sums


def _resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def watch_memory() -> Callable[[], int]:
    """Returns a function that says how far resident memory has been above its present level."""
    ctypes.CDLL(None).malloc_trim(0)  # Memory that was freed earlier would hide what comes.
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    return lambda: _resident("VmHWM") - before


def peak_resident_bytes(step: Step) -> int:
    peak = watch_memory()
    step()
    return peak()


def bytes_through_sockets() -> int:
    """Sent and received by this process, as Linux counts them in `tcp_info`."""
    total = 0
    for file in list(Path("/proc/self/fd").iterdir()):
        with (
            contextlib.suppress(OSError),
            socket.fromfd(int(file.name), socket.AF_INET, socket.SOCK_STREAM) as copy,
        ):
            info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
            total += sum(struct.unpack_from("QQ", info, 120))
    return total


def median_seconds(step: Step, seconds: float) -> float:
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        own_seconds = getattr(step(), "seconds", None)
        times.append(own_seconds or time.perf_counter() - start)
    return statistics.median(times)


def measure(
    way: str,
    step: Step,
    to_numpy: Callable[[Any], Array | SparseRows],
    seconds: float,
    peak_bytes: Callable[[Step], int] = peak_resident_bytes,
) -> Measurement:
    digests = [_digest(to_numpy(result)) for result in step()]
    peak = peak_bytes(step)
    return Measurement(way, median_seconds(step, seconds), peak, digests)


def in_turn(run: Callable[[Any], Any], batches: Sequence[Any], steps: int = 1) -> Step:
    """Cycles through the batches, after a first pass whose last result stands for every step."""
    result, cycle = [run(batch) for batch in batches][-1], itertools.cycle(batches)

    def step() -> list[Any]:
        for batch in itertools.islice(cycle, steps):
            run(batch)
        return [] if result is None else [result]

    return step


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, where nothing is left over from another measurement."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
