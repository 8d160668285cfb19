"""Divides a graph's edges into those to train on, and those to predict."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.graph import Graph, as_graph, square
from tf_sparse_ops._src.types import TensorLike


def split_edges(
    graph: Graph, fractions: Sequence[float], seed: TensorLike, *, undirected: bool | None = None
) -> list[npt.NDArray[np.int64]]:
    """Splits the edges at random, and keeps the repeats of a pair in one part.

    >>> both_ways = tso.Graph([0, 1, 2, 3], [1, 0, 3, 2], 4)
    >>> parts = tso.split_edges(both_ways, [0.5, 0.5], seed=0, undirected=True)
    >>> sorted(part.tolist() for part in parts)
    [[0, 1], [2, 3]]

    Args:
        graph: Any graph.
        fractions: Each part's share of the edges. They add up to 1.
        seed: One or two integers, which decide the result.
        undirected: Whether a pair's two directions stay together too. It must be given if over 95%
            of the edges have a reverse, since one direction would give the other away.

    Returns:
        For each fraction, the numbers of its edges, in rising order.
    """
    graph, shares = as_graph(graph), np.asarray(fractions, np.float64)
    if (
        shares.ndim != 1
        or not (shares >= 0).all()
        or not math.isclose(shares.sum(), 1, abs_tol=1e-6)
    ):
        raise ValueError(f"`fractions` = {fractions} must be a list of shares that add up to 1")
    (src, dst), width = (each.numpy() for each in graph.edges()), int(graph.num_dst)
    pairs, reverses = src * width + dst, dst * width + src
    may_be_undirected = graph.num_src == width and (src != dst).any()
    if undirected is None and may_be_undirected and np.isin(reverses, pairs).mean() > 0.95:
        raise ValueError(
            "Every edge has its reverse, or nearly so, which gives a held-out edge away. Pass "
            "`undirected=True`, or `undirected=False` if the two directions are different facts."
        )
    if undirected:
        with square(graph, "`undirected`"):
            pairs = np.minimum(pairs, reverses)

    _, group_of, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    words = np.ravel(arguments.as_indices("seed", seed)).astype(np.uint64)
    order = np.random.default_rng(words).permutation(len(sizes))
    middles = np.empty(len(sizes))
    middles[order] = np.cumsum(sizes[order]) - sizes[order] / 2
    part_of = np.searchsorted(np.cumsum(shares)[:-1] * len(pairs), middles, "right")[group_of]
    return [np.flatnonzero(part_of == part) for part in range(len(shares))]
