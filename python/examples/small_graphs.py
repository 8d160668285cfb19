"""Reads labelled graphs that lie end to end in an .npz file, laid out as MUTAG's."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from python.examples import archive
from python.examples.program import DataError

_MOST_KINDS = 2**15


class SmallGraphs(NamedTuple):
    graphs: list[Any]
    """Each is `((x, src, dst), label)`, where `x` is one-hot."""
    labels: NDArray[np.int64]
    fold: NDArray[np.int64]
    """The fold that tests each graph, or -1."""


def read(path: Path) -> SmallGraphs:
    names = "num_nodes", "num_edges", "labels", "fold", "node_tags", "src", "dst"
    nodes, edges, labels, fold, tags, src, dst = archive.read(path, *names).values()
    per_graph = (nodes.size,)
    nodes = archive.integers("num_nodes", nodes, per_graph, tags.size + 1)
    edges = archive.integers("num_edges", edges, per_graph, src.size + 1)
    labels = archive.classes("labels", labels, nodes.size, _MOST_KINDS)
    fold = archive.integers("fold", fold, per_graph, nodes.size, low=-1)
    tags = archive.integers("node_tags", tags, (int(nodes.sum()),), _MOST_KINDS)
    src = archive.integers("src", src, (int(edges.sum()),), np.repeat(nodes, edges))
    dst = archive.integers("dst", dst, src.shape, np.repeat(nodes, edges))
    if len(np.unique(fold)) < 2 or tags.size == 0:
        raise DataError("needs some nodes, and graphs in two folds")
    x = (tags[:, None] == np.unique(tags)).astype(np.float32)
    parts = (
        np.split(array, np.cumsum(sizes)[:-1])
        for array, sizes in ((x, nodes), (src, edges), (dst, edges))
    )
    return SmallGraphs(list(zip(zip(*parts, strict=True), labels, strict=True)), labels, fold)


def generate(folder: Path, count: int = 120, size: int = 8) -> Path:
    """Writes rings with two nodes of one kind, whose label says whether those are neighbours."""
    rng, ring = np.random.default_rng(0), np.arange(size)
    labels = rng.integers(2, size=count)
    second = np.where(labels, 1, rng.integers(2, size - 1, count))
    path = folder / "graphs.npz"
    np.savez(
        path,
        node_tags=((ring == 0) | (ring == second[:, None])).astype(int).ravel(),
        src=np.tile([*ring, *np.roll(ring, 1)], count),
        dst=np.tile([*np.roll(ring, 1), *ring], count),
        num_nodes=np.full(count, size),
        num_edges=np.full(count, 2 * size),
        labels=labels,
        fold=np.arange(count) % 2,
    )
    return path
