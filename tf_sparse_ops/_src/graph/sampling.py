"""Random neighbourhoods, and random pairs that are no edge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edges import as_edges
from tf_sparse_ops._src.graph.graph import Graph, as_graph, marked_as_block
from tf_sparse_ops._src.graph.native import sampling as native
from tf_sparse_ops._src.graph.portable import sampling as portable
from tf_sparse_ops._src.graph.specs import Relation, Sampling
from tf_sparse_ops._src.graph.typed import TypedGraph, ends_of
from tf_sparse_ops._src.stock.checks import with_shape
from tf_sparse_ops._src.target import choose
from tf_sparse_ops._src.tensors import num_rows
from tf_sparse_ops._src.types import TensorLike


class Sample(NamedTuple):
    """What `sample_neighbors` returns. Of a typed graph, each is a dict by type or by key.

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

    nodes: tf.Tensor | dict[str, tf.Tensor]
    blocks: tuple[Graph | dict[str, Graph], ...]
    edges: tuple[tf.Tensor | dict[str, tf.Tensor], ...]


class TypedSample(NamedTuple):
    """A `Sample` that is in dicts, even of a plain graph."""

    nodes: dict[str, tf.Tensor]
    blocks: tuple[dict[str, Graph], ...]
    edges: tuple[dict[str, tf.Tensor], ...]


def sample_neighbors(
    graph: Graph | Mapping[str, Graph],
    seeds: TensorLike | Mapping[str, TensorLike],
    fanouts: Sequence[int],
    seed: TensorLike,
    *,
    exclude_edges: TensorLike | Mapping[str, TensorLike] | None = None,
    before: TensorLike | Mapping[str, TensorLike | Mapping[str, TensorLike]] | None = None,
    latest: bool = False,
) -> Sample:
    """Draws some of each node's incoming edges, hop by hop, for a model to run on.

    Every subset of a node's edges is equally likely. The cost depends neither on the node's degree
    nor on the size of the graph. It runs on the CPU, and inside `tf.data`.

    >>> chain = tso.Graph([1, 2, 3], [0, 1, 2], 4)
    >>> nodes, blocks, _ = tso.sample_neighbors(chain, seeds=[0], fanouts=[5, 5], seed=[0, 1])
    >>> nodes.numpy().tolist(), [int(block.num_dst) for block in blocks]
    ([0, 1, 2], [2, 1])

    Args:
        graph: A graph whose sources are its destinations, or a dict of graphs by key.
        seeds: `[B]`: the nodes at which the model must end. For a dict, those of some types.
        fanouts: For each hop from the seeds outward, how many edges a node draws without
            replacement in each relation, or -1 for all.
        seed: Two integers, which decide the result.
        exclude_edges: The numbers of edges never to draw, for a dict by key.
        before: `[B]`: seed `i` then has a tree of its own, which sees only the edges whose number
            is below `before[i]`. For a dict it goes by the seeds' type, and then by key.
        latest: Whether to take each node's last edges, in place of random ones.

    Returns:
        A `Sample` of `nodes`, `blocks` and `edges`.
    """
    typed = TypedGraph(graph, "`sample_neighbors`")
    own = {kind: as_list("seeds", each) for kind, each in typed.by_type("seeds", seeds).items()}
    bounds = None if before is None else _as_bounds(typed, before, own)
    excluded = {} if exclude_edges is None else typed.by_key("exclude_edges", exclude_edges)
    sample, _ = sample_typed(typed, own, checked_fanouts(fanouts), seed, excluded, bounds, latest)
    blocks, edges = (tuple(map(typed.as_given, each)) for each in sample[1:])
    return Sample(typed.as_given(sample.nodes), blocks, edges)


def sample_typed(
    typed: TypedGraph,
    seeds: Mapping[str, tf.Tensor],
    fanouts: list[int],
    seed: TensorLike,
    excluded: Mapping[str, TensorLike],
    before: tf.Tensor | None = None,
    latest: bool = False,
) -> tuple[TypedSample, dict[str, tf.Tensor]]:
    """Also each node's row of `before`, which is `[seeds in the order of the types, keys]`."""
    types, none = list(typed.sizes), tf.constant([], tf.int64)
    relations = [
        Relation(
            as_edges(graph),
            types.index(ends_of(key)[0]),
            types.index(ends_of(key)[1]),
            as_list("exclude_edges", excluded.get(key, none)),
        )
        for key, graph in typed.graphs.items()
    ]
    own = [seeds.get(kind, none) for kind in types]
    num_nodes = tf.stack([tf.cast(each, tf.int64) for each in typed.sizes.values()])
    call = Sampling(relations, own, num_nodes, before, fanouts, bool(latest), as_seed(seed))
    nodes, roots, hops = choose(native.sample_neighbors, portable.sample_neighbors)(call)

    blocks, edges, sizes = [], [], [tf.size(each, tf.int64) for each in own]
    for drawn, after in hops:
        block = {}
        for key, relation, (src, dst, _) in zip(typed.graphs, relations, drawn, strict=True):
            sources, targets = after[relation.src_type], sizes[relation.dst_type]
            # Otherwise it could pass for a whole graph.
            needs_mark = tf.constant(True) if typed.has_types else sources == targets
            block[key] = marked_as_block(Graph(src, dst, sources, targets), where=needs_mark)
        blocks.append(block)
        edges.append({key: each.numbers for key, each in zip(typed.graphs, drawn, strict=True)})
        sizes = after
    sample = TypedSample(
        dict(zip(types, nodes, strict=True)), tuple(blocks[::-1]), tuple(edges[::-1])
    )
    return sample, dict(zip(types, roots, strict=True))


def _as_bounds(typed: TypedGraph, before: Any, seeds: Mapping[str, tf.Tensor]) -> tf.Tensor:
    given, rows = typed.by_type("before", before, needs=seeds), []
    for kind in (kind for kind in typed.sizes if kind in seeds):
        if typed.has_types and not isinstance(given[kind], Mapping):
            raise TypeError(
                f"`before[{kind!r}]` must be a dict by key, as each relation numbers its own edges"
            )
        by_key = typed.by_key("before", given[kind], needs=typed.graphs)
        lists = (as_list("before", by_key[key]) for key in typed.graphs)
        rows.append(tf.stack([with_shape("before", b, [num_rows(seeds[kind])]) for b in lists], 1))
    return tf.concat(rows, axis=0)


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
    return sample(edges, size, as_seed(seed), bool(loops))


def checked_fanouts(fanouts: Sequence[int]) -> list[int]:
    if not hasattr(fanouts, "__len__") or len(fanouts) == 0:
        raise ValueError(f"`fanouts` must list a number for each hop, but is {fanouts!r}")
    return [arguments.integer(f"fanouts[{i}]", each, -1) for i, each in enumerate(fanouts)]


def as_list(name: str, value: TensorLike) -> tf.Tensor:
    indices = arguments.as_indices(name, value)
    arguments.check_rank(name, indices, 1)
    return tf.ensure_shape(tf.cast(indices, tf.int64), [None])


def as_seed(seed: TensorLike) -> tf.Tensor:
    words = arguments.as_indices("seed", seed, labels=getattr(seed, "dtype", None) == tf.uint64)
    arguments.check_shape("seed", words, [2])
    return with_shape("seed", tf.cast(words, tf.int64), [2])
