"""The arrays that every contender is given, and the least that an op on them can move."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[Any]


class Inputs(NamedTuple):
    arrays: dict[str, Array]
    forward_bytes: int = 0
    """In float32: gathered rows, indices and results."""
    backward_bytes: int = 0


def _normal(rng: Generator, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def draw(rng: Generator, law: str, count: int, size: int) -> Array:
    """Indices below `size`. Under "zipf", frequency falls as 1 / rank, and ranks are scattered."""
    if law == "zipf":
        return rng.permutation(size)[(size ** rng.random(count)).astype(np.int64) - 1]
    uniform = rng.integers(size, size=count)
    return {"uniform": uniform, "sorted": np.sort(uniform), "equal": uniform * 0}[law]


def _messages(rng: Generator, pairs: Array, nodes: int, width: int) -> Inputs:
    src, dst = map(np.ascontiguousarray, pairs.T)
    x, upstream = _normal(rng, 2, nodes, width)
    moved = 4 * width * (len(pairs) + nodes) + pairs.nbytes
    return Inputs({"x": x, "src": src, "dst": dst, "upstream": upstream}, moved, moved)


def generated_graph(
    rng: Generator, nodes: int, edges: int, width: int = 64, law: str = "zipf"
) -> Inputs:
    """Edges are distinct, as a CSR matrix needs and so that the rules for ties agree."""
    keys = draw(rng, law, 2 * edges, nodes) * nodes + rng.integers(nodes, size=2 * edges)
    keys = rng.permutation(np.unique(keys))[:edges]
    dst, src = np.divmod(np.sort(keys) if law == "sorted" else keys, nodes)
    return _messages(rng, np.stack([src, dst], axis=1), nodes, width)


def _read_graph(rng: Generator, path: Path) -> tuple[Array, Array, Array]:
    with np.load(path) as archive:
        edges = archive["edges"].astype(np.int64)
        pairs = np.unique(np.concatenate([edges, edges[:, ::-1]]), axis=0)
        return rng.permutation(pairs), archive["node_features"], archive["node_labels"]


def recorded_graph(rng: Generator, path: Path) -> Inputs:
    pairs, features, _ = _read_graph(rng, path)
    return _messages(rng, pairs, len(features), 64)


def labelled_nodes(rng: Generator, path: Path) -> Inputs:
    pairs, features, labels = _read_graph(rng, path)
    src, dst = map(np.ascontiguousarray, pairs.T)
    return Inputs({"x": features.astype(np.float32), "src": src, "dst": dst, "labels": labels})


def bags(
    rng: Generator,
    table_shape: tuple[int, ...],
    count: int = 8192,
    dim: int = 64,
    vocabulary: int = 2_000_000,
    law: str = "zipf",
) -> Inputs:
    lengths = rng.integers(20, 41, size=count)
    ids = draw(rng, law, lengths.sum(), vocabulary)
    arrays = {
        "table": _normal(rng, *table_shape),
        "ids": ids,
        "offsets": lengths.cumsum() - lengths,
        "bag_of": np.repeat(np.arange(count), lengths),
        "upstream": _normal(rng, count, dim),
    }
    moved = 4 * dim * (len(ids) + count) + ids.nbytes
    return Inputs(arrays, moved, moved)


def gradient_rows(
    rng: Generator, rows: int, count: int = 200_000, width: int = 16, law: str = "zipf"
) -> Inputs:
    grad, indices = _normal(rng, count, width), draw(rng, law, count, rows)
    moved = grad.nbytes + indices.nbytes + 24 * width * len(np.unique(indices))
    return Inputs({"grad": grad, "indices": indices, "rows": np.array(rows)}, moved)


def values(rng: Generator, rows: int, result_bytes: int) -> Inputs:
    """Positive, so that a biased rounding would show in the sum of a row."""
    x = 100 * rng.random((rows, 4096), np.float32)
    return Inputs({"x": x}, x.nbytes + result_bytes * x.size)


def pages(rng: Generator, items: int, features: int = 128, units: int = 64) -> Inputs:
    """Pages of three items, whose rows are shuffled. The last page may be short."""
    ranks = np.arange(1, 4)
    rows = np.append(rng.permutation(items), [-1] * (-items % 3)).reshape(-1, 3).astype(np.int32)
    table = np.empty((items, 7), np.int32)
    page, rank = np.nonzero(rows >= 0)
    table[rows[page, rank], 0] = ranks[rank]
    table[rows[page, rank], 1::2] = np.where(rows[page] >= 0, ranks, -1)
    table[rows[page, rank], 2::2] = rows[page]
    arrays = {
        "x": _normal(rng, items, features),
        "table": table,
        "blocks": _normal(rng, 9 * features, units),
        "upstream": _normal(rng, items, units),
    }
    moved = 4 * items * (3 * features + units) + table.nbytes
    return Inputs(arrays, moved, 2 * moved)


def clicks(rng: Generator, rows: int, batch: int = 4096, fields: int = 26) -> Inputs:
    ids = draw(rng, "zipf", batch * fields, rows).reshape(batch, fields)
    return Inputs({"ids": ids, "labels": rng.integers(2, size=batch), "rows": np.array(rows)})
