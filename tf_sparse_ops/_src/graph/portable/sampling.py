"""The samples of cc/cpu/kernels/sampling.cc. Their sizes depend on the data, which XLA refuses."""

import tensorflow as tf

from tf_sparse_ops._src.graph.specs import Edges, Hop, Neighbourhood, SampledEdges, Sampling
from tf_sparse_ops._src.stock.checks import checked_index, checked_size, require
from tf_sparse_ops._src.stock.segments import counts, first_equal, numbers, take
from tf_sparse_ops._src.stock.words import GOLDEN_RATIO, high_product, scramble, word
from tf_sparse_ops._src.tensors import Size, num_rows

_MOST_TRIES = 128


def _branch(state: tf.Tensor, number: int | tf.Tensor) -> tf.Tensor:
    return scramble(state + (word(number) + word(1)) * word(GOLDEN_RATIO))


def _below(state: tf.Tensor, number: int | tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(high_product(_branch(state, number), word(end)), tf.int64)


def _root(seed: tf.Tensor) -> tf.Tensor:
    return _branch(_branch(word(0), seed[0]), seed[1])


def sample_neighbors(call: Sampling) -> Neighbourhood:
    nodes = [checked_index("seeds", own, call.num_nodes[t]) for t, own in enumerate(call.seeds)]
    sizes = [tf.size(own, tf.int64) for own in nodes]
    roots, hops = tf.split(numbers(tf.add_n(sizes)), tf.stack(sizes), num=len(nodes)), []
    for hop in range(len(call.fanouts)):
        drawn = [
            _draw(call, hop, number, nodes[each.dst_type], roots[each.dst_type])
            for number, each in enumerate(call.relations)
        ]
        for number, (_, src_type, dst_type, _) in enumerate(call.relations):
            sources, dst, _ = drawn[number]
            # A node may have several places, and its loops must stay loops.
            is_loop = (sources == tf.gather(nodes[dst_type], dst)) & (src_type == dst_type)
            is_loop.set_shape([None])
            if call.before is None:
                nodes[src_type], src = _numbered(nodes[src_type], sources)
            else:
                src = num_rows(nodes[src_type]) + tf.cumsum(tf.cast(~is_loop, tf.int64)) - 1
                own_roots = tf.gather(roots[dst_type], dst[~is_loop])
                nodes[src_type] = tf.concat([nodes[src_type], sources[~is_loop]], axis=0)
                roots[src_type] = tf.concat([roots[src_type], own_roots], axis=0)
            drawn[number] = drawn[number]._replace(src=tf.where(is_loop, dst, src))
        hops.append(Hop(drawn, [tf.size(own, tf.int64) for own in nodes]))
    return Neighbourhood(nodes, roots, hops)


def _draw(
    call: Sampling, hop: int, number: int, nodes: tf.Tensor, roots: tf.Tensor
) -> SampledEdges:
    """Leaves the sources as the graph numbers them."""
    edges, _, _, excluded = call.relations[number]
    _, edge_numbers, neighbours = (tf.cast(each, tf.int64) for each in edges.dst_groups)
    size, fanout = num_rows(neighbours), call.fanouts[hop]
    is_excluded = counts(checked_index("exclude_edges", excluded, size), size) > 0
    allowed = tf.where(~tf.gather(is_excluded, edge_numbers[:size]))[:, 0]
    own_numbers = tf.gather(edge_numbers, allowed)
    keys = tf.gather(tf.cast(edges.dst_index, tf.int64), own_numbers) * size + own_numbers
    before = size if call.before is None else tf.gather(call.before[:, number], roots)
    first, end = (
        tf.searchsorted(keys, nodes * size + bound, out_type=tf.int64)
        for bound in (0, tf.minimum(tf.maximum(tf.cast(before, tf.int64), 0), size))
    )
    if call.latest and fanout >= 0:
        first, fanout = tf.maximum(first, end - fanout), -1
    stream = _branch(_root(call.seed), hop * len(call.relations) + number)
    ranks = _subsets(_branch(stream, numbers(num_rows(nodes))), end - first, fanout)
    dst = ranks.value_rowids()
    places = tf.gather(allowed, tf.gather(first, dst) + ranks.values)
    drawn = tf.gather(neighbours, places), dst, tf.gather(edge_numbers, places)
    return SampledEdges(*(tf.ensure_shape(each, [None]) for each in drawn))


def _numbered(known: tf.Tensor, sources: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The nodes with the new ones after them, and the place of each source."""
    met, count = tf.concat([known, sources], axis=0), num_rows(known)
    earliest, positions = first_equal(met), numbers(num_rows(met))
    is_listed = (earliest == positions) | (positions < count)
    return met[is_listed], tf.gather(tf.cumsum(tf.cast(is_listed, tf.int64)) - 1, earliest[count:])


def _subsets(states: tf.Tensor, sizes: tf.Tensor, count: int) -> tf.RaggedTensor:
    """Floyd's algorithm for all nodes at once. It gives a node with fewer edges all of them."""
    if count < 0:
        return tf.ragged.range(sizes)
    wanted = tf.minimum(sizes, count)
    columns = numbers(tf.reduce_max(tf.pad(wanted, [[0, 1]])))

    def draw(k: tf.Tensor, chosen: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        last = (sizes - wanted + k)[:, None]
        drawn = _below(states[:, None], k, last + 1)
        picked = tf.where(tf.reduce_any(chosen == drawn, axis=1, keepdims=True), last, drawn)
        return k + 1, tf.where((columns == k) & (k < wanted[:, None]), picked, chosen)

    none = tf.zeros_like(sizes)[:, None] + tf.zeros_like(columns) + tf.int32.max
    _, chosen = tf.while_loop(
        lambda k, _: k < tf.size(columns, tf.int64), draw, (tf.constant(0, tf.int64), none)
    )
    return tf.RaggedTensor.from_tensor(tf.sort(chosen), wanted)


def sample_non_edges(
    edges: Edges, count: Size, seed: tf.Tensor, loops: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    num_src, num_dst = (tf.size(groups[0], tf.int64) - 1 for groups in edges[1::2])
    src, dst = tf.cast(edges.src_index, tf.int64), tf.cast(edges.dst_index, tf.int64)
    avoided = numbers(tf.where((num_src == num_dst) & (not loops), num_dst, 0)) * (num_dst + 1)
    taken, pairs = tf.sort(tf.concat([src * num_dst + dst, avoided], axis=0)), num_src * num_dst
    states = _branch(_root(seed), numbers(checked_size("count", count)))

    def is_taken(some: tf.Tensor) -> tf.Tensor:
        return take(taken + 1, tf.searchsorted(taken, some, "right") - 1) == some + 1

    def from_a_list() -> tf.Tensor:
        free = tf.where(~is_taken(numbers(pairs)))[:, 0]
        with require(
            (tf.size(free) > 0) | (count == 0), "`graph` has no pair of nodes without an edge"
        ):
            return tf.gather(free, _below(states, 0, tf.size(free, tf.int64)))

    def by_trying() -> tf.Tensor:
        return tf.while_loop(
            lambda tries, drawn: (tries < _MOST_TRIES) & tf.reduce_any(is_taken(drawn)),
            lambda tries, drawn: (
                tries + 1,
                tf.where(is_taken(drawn), _below(states, tries, pairs), drawn),
            ),
            (tf.constant(1, tf.int64), _below(states, 0, pairs)),
        )[1]

    drawn = tf.cond(pairs <= 2 * (tf.size(src, tf.int64) + num_dst), from_a_list, by_trying)
    return drawn // num_dst, drawn % num_dst
