"""The data and the settings of the whole steps, which every contender shares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from python.benchmarks import inputs
from python.benchmarks.inputs import Array, Inputs

WIDTH, HEADS, SEEDS, FANOUTS, GIN_LAYERS = 64, 4, 1024, [15, 10], 4
LINKS = 512
NUMBERS = 13
"""The numeric features beside a recommender's ids."""
TABLE_RATE, DENSE_RATE = 0.01, 0.001
EPSILON = 1e-12
"""Keras's Adam and PyTorch's add it at different places, so a larger one parts their losses."""


def initial(*shape: int) -> Array:
    """A weight depends on its shape alone, so all sides start alike and their losses must agree."""
    values: Array = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return values / np.float32(2 * shape[0] ** 0.5)


def table_for_serving(rows: int) -> Array:
    return np.random.default_rng(0).standard_normal([rows, WIDTH], np.float32)


def clicks(
    rng: Generator, rows: Sequence[float], longest: int, batch: int = 2048, count: int = 16
) -> Inputs:
    """`count` batches. `ids` goes by batch and then by feature, as `lengths` does."""
    lengths = rng.integers(1, longest + 1, [count, len(rows), batch])
    by_feature = [
        np.split(inputs.draw(rng, "zipf", own.sum(), int(size)), own.sum(axis=1).cumsum()[:-1])
        for size, own in zip(rows, lengths.swapaxes(0, 1), strict=True)
    ]
    values = np.concatenate([ids for parts in zip(*by_feature, strict=True) for ids in parts])
    labels = (rng.random([count, batch]) < 0.25).astype(np.float32)
    numbers = rng.standard_normal([count, batch, NUMBERS], np.float32)
    ids = {"rows": np.array(rows, int), "values": values, "lengths": lengths}
    return Inputs(ids | {"numbers": numbers, "labels": labels})


def recommender(kind: str, worker: int, scale: float) -> dict[str, Any]:
    """One worker's batches for the model of "one-hot" tables or of "bags"."""
    rows = np.geomspace(3, 2e6, 26).round() if kind == "one-hot" else np.full(8, 500_000)
    longest, dim = (1, 16) if kind == "one-hot" else (40, WIDTH)
    made = clicks(np.random.default_rng(worker), np.ceil(rows * scale).tolist(), longest)
    return made.arrays | {"dim": dim}


def ids_of_batches(values: Array, lengths: Array) -> list[Array]:
    return np.split(values, lengths.sum(axis=(1, 2)).cumsum()[:-1])


def _labelled(rng: Generator, x: Array, src: Array, dst: Array) -> Inputs:
    return Inputs({"x": x, "src": src, "dst": dst, "labels": rng.integers(2, size=len(x))})


def power_law(rng: Generator) -> Inputs:
    graph = inputs.generated_graph(rng, nodes=200_000, edges=2_000_000).arrays
    return _labelled(rng, graph["x"], graph["src"], graph["dst"])


def even_graph(rng: Generator, nodes: int = 200_000, degree: int = 25) -> Inputs:
    x = rng.standard_normal([nodes, WIDTH], np.float32)
    return _labelled(rng, x, *rng.integers(nodes, size=[2, degree * nodes]))


def relations(src: Array, dst: Array, size: int) -> dict[str, tuple[Array, Array]]:
    """The same edges, dealt out among two types of `size` nodes."""
    keys = "user__buys__item", "item__bought_by__user", "item__resembles__item"
    return {key: (src[k::3] % size, dst[k::3] % size) for k, key in enumerate(keys)}


def late_time(seeds: Any, edges: int) -> Any:
    """For each seed, the number of an edge in the later half."""
    return edges // 2 + seeds * 7919 % (edges // 2)


def molecules(rng: Generator, count: int = 8, graphs: int = 128) -> Inputs:
    """`count` batches of trees, with 10 to 42 atoms of 9 kinds."""
    arrays: dict[str, Array] = {}
    for number in range(count):
        sizes = rng.integers(10, 43, graphs)
        graph_of = np.repeat(np.arange(graphs), sizes)
        places = np.arange(len(graph_of)) - (sizes.cumsum() - sizes)[graph_of]
        children = np.flatnonzero(places)
        parents = children - 1 - rng.integers(np.minimum(places[children], 4))
        arrays |= {
            f"x_{number}": np.eye(9, dtype=np.float32)[rng.integers(9, size=len(graph_of))],
            f"src_{number}": np.append(children, parents),
            f"dst_{number}": np.append(parents, children),
            f"graph_of_{number}": graph_of,
            f"labels_{number}": rng.integers(2, size=graphs).astype(np.float32),
        }
    return Inputs(arrays)


def molecule_batches(arrays: dict[str, Array]) -> list[list[Array]]:
    flat = list(arrays.values())
    return [flat[first : first + 5] for first in range(0, len(flat), 5)]


def seed_batches(nodes: int, count: int = 16) -> Array:
    return np.random.default_rng(0).permutation(nodes)[: count * SEEDS].reshape(count, SEEDS)
