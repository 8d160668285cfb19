"""Batches of links to predict, with negatives and with neighbourhoods that give nothing away."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.graph import Graph
from tf_sparse_ops._src.graph.loaders import Readers, RowsLike, in_batches
from tf_sparse_ops._src.graph.sampling import TypedSample, as_list, checked_fanouts, sample_typed
from tf_sparse_ops._src.graph.typed import TypedGraph, ends_of
from tf_sparse_ops._src.stock.checks import checked_index
from tf_sparse_ops._src.types import TensorLike

Links = tuple[TensorLike, TensorLike] | npt.NDArray[np.integer]
Array = npt.NDArray[Any]


def sample_links(
    graph: Graph | Mapping[str, Graph],
    x: RowsLike | Mapping[str, RowsLike | None] | None,
    links: Links | Mapping[str, Links],
    fanouts: Sequence[int],
    batch_size: int,
    *,
    negatives: int = 1,
    edge_time: TensorLike | Mapping[str, TensorLike] | None = None,
    link_time: TensorLike | Mapping[str, TensorLike] | None = None,
    latest: bool = False,
    shuffle: bool = False,
    seed: int | None = None,
    edge_data: TensorLike | Mapping[str, TensorLike] | None = None,
) -> tf.data.Dataset:
    """Cuts `links` into batches, draws negatives for each, and samples around both.

    No pair of a batch is an edge of its blocks, in either direction. With times, a pair sees only
    the edges that are strictly earlier than its link.

    >>> chain = tso.Graph([0, 1, 2], [1, 2, 3], 4)
    >>> batches = tso.data.sample_links(chain, None, ([0], [1]), [5], batch_size=8)
    >>> (pairs, nodes, (block,)), labels = next(iter(batches))
    >>> nodes.numpy()[pairs[0]].tolist(), labels.numpy().tolist()
    ([0, 1], [1.0, 0.0])

    Args:
        graph: The edges that the model may see, or a dict of graphs by key.
        x: As in `sample_batches`. `None` gives the nodes' numbers, for a table to look up.
        links: `(src, dst)`, which need not be edges. For a dict, `{key: (src, dst)}` with one key.
        fanouts: As in `sample_neighbors`.
        batch_size: The links in a batch. The last may have fewer.
        negatives: How many for each link. They have its source, and a random destination that is no
            edge and no link of that source. With times, any other destination will do.
        edge_time: `[E]` numbers or dates, in any order. For a dict, those of every key.
        link_time: Likewise, for each link.
        latest: Whether to take each node's last edges, in place of random ones.
        shuffle: Whether each epoch takes the links in a new order.
        seed: An integer that makes the epochs repeatable.
        edge_data: As in `sample_batches`.

    Returns:
        A data set of `((pairs, x[nodes], blocks), labels)`. `pairs` is `[P, 2]`: rows of the last
        block's output, first of the links, whose label is 1, and then of each link's negatives.
        With times, `blocks` is followed by the float32 age of each block's edges, for dates in
        seconds.
    """
    typed, fanouts = TypedGraph(graph, "`sample_links`"), checked_fanouts(fanouts)
    negatives, readers = arguments.integer("negatives", negatives), Readers(typed, x, edge_data)
    key, src, dst = _checked_links(typed, links)
    if (edge_time is None) != (link_time is None):
        raise ValueError("Give both `edge_time` and `link_time`, or neither")
    task: _HiddenLinks | _LinksInTime
    if edge_time is None:
        task = _HiddenLinks(typed, key, src, dst, negatives)
    else:
        link_time = link_time[key] if isinstance(link_time, Mapping) else link_time
        task = _LinksInTime(typed, key, dst, edge_time, link_time, negatives)

    def batch(chosen: tf.Tensor, words: tf.Tensor) -> tuple[Any, ...]:
        rivals = tf.repeat(chosen, negatives)
        draws = tf.random.stateless_uniform(tf.shape(rivals), words, 0, tf.int64.max, tf.int64)
        link_of = tf.concat([chosen, rivals], axis=0)
        drawn = [task.negatives(rivals, draws)] if negatives else []
        targets = tf.concat([tf.gather(dst, chosen), *drawn], axis=0)
        ends = tf.gather(src, link_of), targets
        pairs, sample, ages = task.sample(link_of, ends, fanouts, words, latest)
        inputs = (
            pairs,
            *readers.features_and_blocks(sample),
            *ages,
            *readers.edge_data(sample.edges),
        )
        return inputs, tf.cast(tf.range(tf.size(link_of)) < tf.size(chosen), tf.float32)

    return in_batches(len(src), batch_size, batch, shuffle=shuffle, seed=seed)


def _checked_links(typed: TypedGraph, links: Any) -> tuple[str, tf.Tensor, tf.Tensor]:
    if typed.has_types and not (isinstance(links, Mapping) and len(links) == 1):
        raise ValueError(
            "For a typed graph, `links` must be `{key: (src, dst)}` with one key. For several, "
            "make a data set of each."
        )
    ((key, ends),) = (links if typed.has_types else typed.by_key("links", links)).items()
    if not set(ends_of(key)) <= set(typed.sizes):
        raise ValueError(f"`links` has the key {key!r}, but the types are {[*typed.sizes]}")
    if len(ends) != 2:
        raise ValueError(f"`links` must be `(src, dst)`, but has {len(ends)} entries")
    src, dst = (
        checked_index(f"links[{i}]", as_list(f"links[{i}]", ends[i]), typed.sizes[kind])
        for i, kind in enumerate(ends_of(key))
    )
    arguments.check_shape("links[1]", dst, src.shape)
    return key, src, dst


def _as_seeds(key: str, ends: Sequence[tf.Tensor]) -> tuple[dict[str, tf.Tensor], tf.Tensor | int]:
    """Also the row of the first destination."""
    src_type, dst_type = ends_of(key)
    if src_type == dst_type:
        return {src_type: tf.concat(ends, axis=0)}, tf.size(ends[0], tf.int64)
    return {src_type: ends[0], dst_type: ends[1]}, 0


class _HiddenLinks:
    """Negatives are hidden as links are, or an edge that a pair sees would show its label."""

    def __init__(
        self, typed: TypedGraph, key: str, src: tf.Tensor, dst: tf.Tensor, negatives: int
    ) -> None:
        self._typed, self._key = typed, key
        self._width = width = int(typed.sizes[ends_of(key)[1]])
        # For each relation that could hold a pair: the pairs of its edges in order, and its edges.
        self._indexes: list[tuple[str, tf.Tensor, tf.Tensor]] = []
        taken = [src.numpy() * width + dst.numpy()]
        for name, graph in typed.graphs.items():
            for step in (step for step in (1, -1) if ends_of(name)[::step] == ends_of(key)):
                sources, targets = (each.numpy() for each in graph.edges()[::step])
                pairs = sources * width + targets
                order = np.argsort(pairs)
                self._indexes.append((name, tf.constant(pairs[order]), tf.constant(order)))
                taken += [pairs] * ((name, step) == (key, 1))
        if len(set(ends_of(key))) == 1:
            taken.append(np.arange(width) * (width + 1))
        if negatives:
            self._number_free_pairs(np.unique(np.concatenate(taken)), src.numpy())

    def _number_free_pairs(self, taken: Array, src: Array) -> None:
        first, end = (
            bound - np.searchsorted(taken, bound)
            for bound in (src * self._width, (src + 1) * self._width)
        )
        for link in np.flatnonzero(first == end)[:1]:
            raise ValueError(
                f"`links[0][{link}]` = {src[link]} has an edge or a link to every destination, so "
                "it has no negative. Leave its links out."
            )
        self._first_free, self._free = tf.constant(first), tf.constant(end - first)
        self._free_before_taken = tf.constant(taken - np.arange(len(taken)))

    def negatives(self, links: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        ranks = tf.gather(self._first_free, links) + draws % tf.gather(self._free, links)
        pairs = ranks + tf.searchsorted(self._free_before_taken, ranks, "right", tf.int64)
        return pairs % self._width

    def sample(
        self,
        link_of: tf.Tensor,
        ends: Sequence[tf.Tensor],
        fanouts: list[int],
        words: tf.Tensor,
        latest: bool,
    ) -> tuple[tf.Tensor, TypedSample, list[Any]]:
        pairs, excluded = ends[0] * self._width + ends[1], dict[str, tf.Tensor]()
        for name, ordered, edges in self._indexes:
            bounds = (tf.searchsorted(ordered, pairs, side, tf.int64) for side in ("left", "right"))
            own = tf.gather(edges, tf.ragged.range(*bounds).values)
            excluded[name] = tf.concat([excluded.get(name, own[:0]), own], axis=0)
        listed, first_dst = _as_seeds(self._key, ends)
        distinct = {kind: tf.unique(nodes, tf.int64) for kind, nodes in listed.items()}
        seeds = {kind: each.y for kind, each in distinct.items()}
        sample, _ = sample_typed(self._typed, seeds, fanouts, words, excluded, latest=latest)
        src_rows, dst_rows = (distinct[kind].idx for kind in ends_of(self._key))
        return tf.stack([src_rows[: tf.size(pairs)], dst_rows[first_dst:]], axis=1), sample, []


class _LinksInTime:
    """It samples from copies of the graphs that have their edges in time order."""

    def __init__(
        self,
        typed: TypedGraph,
        key: str,
        dst: tf.Tensor,
        edge_time: Any,
        link_time: Any,
        negatives: int,
    ) -> None:
        self._key, self._dst, self._width = key, dst, int(typed.sizes[ends_of(key)[1]])
        if negatives and self._width < 2:
            raise ValueError("There is only one destination, so a link has no negative")
        given = typed.by_key("edge_time", edge_time, needs=typed.graphs)
        times = [_as_times("edge_time", given[k], g.num_edges) for k, g in typed.graphs.items()]
        of_links, *times = _in_one_type([_as_times("link_time", link_time, len(dst)), *times])
        graphs, before, self._edges, self._edge_time = {}, [], {}, {}
        for (name, graph), own in zip(typed.graphs.items(), times, strict=True):
            order = np.argsort(own, kind="stable")
            ends = (tf.gather(each, order) for each in graph.edges())
            graphs[name] = Graph(*ends, graph.num_src, graph.num_dst)
            before.append(np.searchsorted(own[order], of_links))
            self._edges[name], self._edge_time[name] = tf.constant(order), tf.constant(own[order])
        self._typed = TypedGraph(typed.as_given(graphs), "`sample_links`")
        self._link_time, self._before = tf.constant(of_links), tf.constant(np.stack(before, 1))
        self._unit = 1e-9 if np.asarray(link_time).dtype.kind == "M" else 1

    def negatives(self, links: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        others = draws % (self._width - 1)
        return others + tf.cast(others >= tf.gather(self._dst, links), tf.int64)

    def sample(
        self,
        link_of: tf.Tensor,
        ends: Sequence[tf.Tensor],
        fanouts: list[int],
        words: tf.Tensor,
        latest: bool,
    ) -> tuple[tf.Tensor, TypedSample, list[Any]]:
        # The links come first, and each shares its source's tree with its negatives.
        links, source_of = tf.unique(link_of, tf.int64)
        seeds, first_dst = _as_seeds(self._key, [ends[0][: tf.size(links)], ends[1]])
        links_of, _ = _as_seeds(self._key, [links, link_of])
        link_of_seed = tf.concat([links_of[kind] for kind in sorted(seeds)], axis=0)
        before = tf.gather(self._before, link_of_seed)
        sample, roots = sample_typed(self._typed, seeds, fanouts, words, {}, before, latest)
        now, ages, edges = tf.gather(self._link_time, link_of_seed), [], []
        for block, numbers in zip(sample.blocks, sample.edges, strict=True):
            own = {}
            for name, graph in block.items():
                seed_of = tf.gather(roots[ends_of(name)[1]], graph.edges()[1])
                age = tf.gather(now, seed_of) - tf.gather(self._edge_time[name], numbers[name])
                own[name] = tf.cast(age, tf.float32) * self._unit
            ages.append(self._typed.as_given(own))
            edges.append({name: tf.gather(self._edges[name], numbers[name]) for name in block})
        pairs = tf.stack([source_of, first_dst + tf.range(tf.size(link_of, tf.int64))], axis=1)
        return pairs, sample._replace(edges=tuple(edges)), [tuple(ages)]


def _as_times(name: str, value: Any, count: int | tf.Tensor) -> Array:
    times = np.asarray(value)
    if times.dtype.kind not in "iufM" or times.shape != (count,):
        raise ValueError(
            f"`{name}` must be {count} numbers or dates, but is {times.dtype} {list(times.shape)}"
        )
    for place in np.flatnonzero(~np.isfinite(times))[:1]:
        raise ValueError(f"`{name}[{place}]` = {times[place]} is no time")
    return times


def _in_one_type(times: list[Array]) -> list[Array]:
    """Ages are taken before anything is rounded to float32."""
    kinds = {each.dtype.kind for each in times if len(each)}
    types = sorted({str(each.dtype) for each in times if len(each)})
    if len(types) > 1 and not kinds <= {"i", "u"}:
        raise TypeError(
            f"`edge_time` and `link_time` must have one type, but have {types}. A time that was "
            "rounded down would let a link see its own edge."
        )
    if "M" in kinds:
        return [each.astype("datetime64[ns]").astype(np.int64) for each in times]
    return [each.astype(np.float64 if "f" in kinds else np.int64) for each in times]
