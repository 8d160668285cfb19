"""Reads a graph with labelled nodes from an .npz file, laid out as Cora's or as Tolokers'."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from python.examples import archive
from python.examples.program import DataError


class LabelledGraph(NamedTuple):
    features: NDArray[Any]
    """`[N, F]`"""
    labels: NDArray[Any]
    """`[N]` classes, from 0."""
    edges: NDArray[Any]
    """`[E, 2]`, undirected."""
    train: NDArray[Any]
    """Node numbers, as are `val` and `test`."""
    val: NDArray[Any]
    test: NDArray[Any]

    @property
    def num_classes(self) -> int:
        return int(self.labels.max()) + 1


def read(path: Path) -> LabelledGraph:
    arrays = archive.read(path)
    for name in ("features", "labels"):
        if f"node_{name}" in arrays:
            arrays[name] = arrays[f"node_{name}"]
    for name in ("train", "val", "test"):
        if f"{name}_masks" in arrays:  # One row for each split, of which the first is used.
            arrays[name] = np.flatnonzero(np.atleast_2d(arrays[f"{name}_masks"])[:1])
    graph = LabelledGraph(*archive.named(arrays, LabelledGraph._fields))

    is_matrix = graph.features.ndim == 2 and graph.features.dtype.kind in "biuf"
    if not is_matrix or not np.isfinite(graph.features).all():
        raise DataError("`features` must be a matrix of finite numbers")
    nodes = len(graph.features)
    shapes = {"labels": (nodes,), "edges": (*graph.edges.shape[:1], 2)}
    for name, array in list(graph._asdict().items())[1:]:
        archive.integers(name, array, shapes.get(name, (max(array.size, 1),)), nodes)
    return graph


def generate(folder: Path, nodes: int = 600, classes: int = 4) -> Path:
    """Writes a graph whose words hint at a node's class, and whose edges mostly stay within one."""
    rng = np.random.default_rng(0)
    labels = np.arange(nodes) % classes
    on_topic = np.arange(100) % classes == labels[:, None]
    features = rng.random(on_topic.shape) < np.where(on_topic, 0.15, 0.05)
    edges = rng.integers(nodes, size=(12 * nodes, 2))
    edges = edges[(labels[edges[:, 0]] == labels[edges[:, 1]]) | (rng.random(len(edges)) < 0.1)]
    splits = np.split(np.arange(nodes), [80, 200])
    path = folder / "graph.npz"
    np.savez(path, **LabelledGraph(features, labels, edges, *splits)._asdict())
    return path
