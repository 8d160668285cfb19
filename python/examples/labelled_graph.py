"""Reads a graph with labelled nodes from an .npz file, laid out as Cora's, Tolokers' or PyG's."""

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
    (x_name, x), (y_name, y), (edges_name, edges), *splits = archive.read(
        path,
        ("features", "node_features", "x"),
        ("labels", "node_labels", "y"),
        ("edges", "edge_index"),
        *((name, f"{name}_mask", f"{name}_masks") for name in ("train", "val", "test")),
    ).items()
    if x.ndim != 2 or x.size == 0 or x.dtype.kind not in "biuf" or not np.isfinite(x).all():
        raise DataError(f"`{x_name}` must be a matrix of finite numbers")
    nodes = len(x)
    if nodes != y.size == x.shape[1]:
        raise DataError(f"`{x_name}` must have a row for each label, but has a column for each")
    labels = archive.classes(y_name, y, nodes, nodes)
    (edges,) = archive.rows({edges_name: edges}, [nodes, nodes])
    return LabelledGraph(x, labels, edges, *(_members(*split, nodes) for split in splits))


def _members(name: str, array: NDArray[Any], nodes: int) -> NDArray[np.int64]:
    """The nodes of a list, of a mask, or of the first of several masks."""
    array = archive.flat(array)
    # A list as long as the graph, of nothing but 0 and 1, would repeat its nodes.
    is_binary = array.shape == (nodes,) and np.isin(array, [0, 1]).all()
    if is_binary or "mask" in name or array.dtype == bool or array.ndim != 1:
        members = np.flatnonzero(_first_mask(name, array, nodes))
    else:
        members = archive.integers(name, array, array.shape, nodes)
    if members.size == 0:
        raise DataError(f"`{name}` holds no node")
    if (counts := np.bincount(members)).max() > 1:
        raise DataError(
            f"`{name}` lists node {counts.argmax()} more than once. If it is a mask, it needs a 0 "
            f"or 1 for each of the {nodes} nodes"
        )
    return members


def _first_mask(name: str, array: NDArray[Any], nodes: int) -> NDArray[np.int64]:
    if array.ndim > 2 or array.shape.count(nodes) != 1 or array.size == 0:
        raise DataError(
            f"`{name}` has shape {array.shape}, but a mask needs just one axis of {nodes} nodes, "
            "and may have one of splits"
        )
    masks = np.moveaxis(array, array.shape.index(nodes), 0).reshape(nodes, -1)
    return archive.classes(name, masks[:, 0], nodes, 2)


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
