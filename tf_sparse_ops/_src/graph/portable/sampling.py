"""The samples of cc/cpu/kernels/sampling.cc. Their sizes depend on the data, which XLA refuses."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.graph.specs import Edges, Hop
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


def sample_neighbors(
    edges: Edges, seeds: tf.Tensor, excluded: tf.Tensor, fanouts: Sequence[int], seed: tf.Tensor
) -> tuple[tf.Tensor, list[Hop]]:
    """The nodes, and the hops from the seeds outward."""
    starts, edge_numbers, neighbours = (tf.cast(each, tf.int64) for each in edges.dst_groups)
    nodes, size = checked_index("seeds", seeds, num_rows(starts) - 1), num_rows(neighbours)
    is_excluded = counts(checked_index("exclude_edges", excluded, size), size) > 0
    allowed = tf.where(~tf.gather(is_excluded, edge_numbers[:size]))[:, 0]
    starts, hops = tf.searchsorted(allowed, starts, out_type=tf.int64), []
    for hop, fanout in enumerate(fanouts):
        first = tf.gather(starts, nodes)
        states = _branch(_branch(_root(seed), hop), numbers(num_rows(nodes)))
        ranks = _subsets(states, tf.gather(starts, nodes + 1) - first, fanout)
        dst = ranks.value_rowids()
        places = tf.gather(allowed, tf.gather(first, dst) + ranks.values)
        met, known = tf.concat([nodes, tf.gather(neighbours, places)], axis=0), num_rows(nodes)
        earliest, positions = first_equal(met), numbers(num_rows(met))
        is_listed = (earliest == positions) | (positions < known)
        src = tf.gather(tf.cumsum(tf.cast(is_listed, tf.int64)) - 1, earliest[known:])
        # A repeated seed has several places, and its loops must stay loops.
        src = tf.where(met[known:] == tf.gather(nodes, dst), dst, src)
        nodes = met[is_listed]
        hops.append(Hop(src, dst, tf.gather(edge_numbers, places), tf.size(nodes, tf.int64)))
    return nodes, hops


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
