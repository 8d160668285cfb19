"""Random neighbourhoods, and random pairs that are no edge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edges import as_edges
from tf_sparse_ops._src.graph.graph import Graph, as_graph, marked_as_block, square
from tf_sparse_ops._src.graph.native import sampling as native
from tf_sparse_ops._src.graph.portable import sampling as portable
from tf_sparse_ops._src.stock.checks import with_shape
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.types import TensorLike


class Sample(NamedTuple):
    """What `sample_neighbors` returns.

    >>> tso.sample_neighbors(tso.Graph([5], [0], 6), [0], [1], [0, 0]).nodes.numpy().tolist()
    [0, 5]

    Attributes:
        nodes: The original numbers of the first block's sources: the seeds as they were given, and
            then each other node once.
        blocks: A `Graph` for each layer, in the order in which the layers use them. Each numbers
            its nodes by their places in `nodes`. Its destinations are the next one's sources, and
            the last one's are the seeds.
        edges: For each block, the original numbers of its edges.
    """

    nodes: tf.Tensor
    blocks: tuple[Graph, ...]
    edges: tuple[tf.Tensor, ...]


def sample_neighbors(
    graph: Graph,
    seeds: TensorLike,
    fanouts: Sequence[int],
    seed: TensorLike,
    *,
    exclude_edges: TensorLike | None = None,
) -> Sample:
    """Draws some of each node's incoming edges, hop by hop, for a model to run on.

    Every subset of a node's edges is equally likely. The cost depends neither on the node's degree
    nor on the size of the graph. It runs on the CPU, and inside `tf.data`.

    >>> chain = tso.Graph([1, 2, 3], [0, 1, 2], 4)
    >>> nodes, blocks, _ = tso.sample_neighbors(chain, seeds=[0], fanouts=[5, 5], seed=[0, 1])
    >>> nodes.numpy().tolist(), [int(block.num_dst) for block in blocks]
    ([0, 1, 2], [2, 1])

    Args:
        graph: A graph whose sources are its destinations.
        seeds: `[B]`: the nodes at which the model must end.
        fanouts: For each hop from the seeds outward, how many edges a node draws without
            replacement, or -1 for all.
        seed: Two integers, which decide the result.
        exclude_edges: The numbers of edges never to draw, such as the links to be predicted.

    Returns:
        A `Sample` of `nodes`, `blocks` and `edges`.
    """
    graph, fanouts = as_graph(graph), checked_fanouts(fanouts)
    seeds = _as_list("seeds", seeds)
    excluded = _as_list("exclude_edges", [] if exclude_edges is None else exclude_edges)
    sample = choose(native.sample_neighbors, portable.sample_neighbors)
    with square(graph, "`sample_neighbors`"):
        nodes, hops = sample(as_edges(graph), seeds, excluded, fanouts, _as_seed(seed))
    sizes = [tf.size(seeds, tf.int64), *(hop.nodes_after for hop in hops)]
    blocks = [
        marked_as_block(
            Graph(hop.src, hop.dst, hop.nodes_after, size), where=hop.nodes_after == size
        )
        for hop, size in zip(hops, sizes, strict=False)
    ]
    return Sample(nodes, tuple(blocks[::-1]), tuple(hop.numbers for hop in hops[::-1]))


def sample_non_edges(
    graph: Graph, count: TensorLike, seed: TensorLike, *, loops: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """Draws pairs of nodes that no edge joins, as negative examples for predicting links.

    The draws are uniform and independent, so a pair may repeat. It runs on the CPU, and inside
    `tf.data`.

    >>> src, dst = tso.sample_non_edges(tso.Graph([0], [1], 2), count=2, seed=[0, 1])
    >>> src.numpy().tolist(), dst.numpy().tolist()
    ([1, 1], [0, 0])

    Args:
        graph: The edges to avoid. Their direction counts.
        count: How many pairs to draw.
        seed: Two integers, which decide the result.
        loops: Whether to draw pairs `(i, i)` in a graph with as many sources as destinations. Pass
            true where those are two sets of nodes, such as users and items.

    Returns:
        The sources and the destinations, as int64 `[count]`.
    """
    sample = choose(native.sample_non_edges, portable.sample_non_edges)
    edges, size = as_edges(as_graph(graph)), arguments.as_size("count", count)
    return sample(edges, size, _as_seed(seed), bool(loops))


def checked_fanouts(fanouts: Sequence[int]) -> list[int]:
    if not hasattr(fanouts, "__len__") or len(fanouts) == 0:
        raise ValueError(f"`fanouts` must list a number for each hop, but is {fanouts!r}")
    return [arguments.integer(f"fanouts[{i}]", each, -1) for i, each in enumerate(fanouts)]


def _as_list(name: str, value: TensorLike) -> tf.Tensor:
    indices = arguments.as_indices(name, value)
    arguments.check_rank(name, indices, 1)
    return tf.ensure_shape(tf.cast(indices, tf.int64), [None])


def _as_seed(seed: TensorLike) -> tf.Tensor:
    words = arguments.as_indices("seed", seed, labels=getattr(seed, "dtype", None) == tf.uint64)
    arguments.check_shape("seed", words, [2])
    return with_shape("seed", tf.cast(words, tf.int64), [2])
