"""Samples of a graph: their layout, and their distributions."""

import collections
import math

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, invalid, raises


def assert_uniform(counts, outcomes):
    """Chi-square, within five standard deviations on either side."""
    assert len(counts) == outcomes
    observed = np.array(list(counts.values()))
    statistic = ((observed - observed.mean()) ** 2 / observed.mean()).sum()
    assert abs(statistic - (outcomes - 1)) < 5 * math.sqrt(2 * (outcomes - 1))


def test_blocks_chain_from_the_nodes_to_the_seeds(rng):
    src, dst = rng.integers(200, size=(2, 1500))
    seeds, fanouts, excluded = [5, 9, 5, 77], [3, -1, 2], rng.integers(1500, size=300)
    nodes, blocks, edges = tso.sample_neighbors(
        tso.Graph(src, dst, 200), seeds, fanouts, [1, 2], exclude_edges=excluded
    )
    nodes, degrees = nodes.numpy(), np.bincount(np.delete(dst, excluded), minlength=200)
    assert nodes[:4].tolist() == seeds
    assert len(set(nodes)) == len(nodes) - 1
    assert [int(b.num_src) for b in blocks] + [4] == [len(nodes)] + [int(b.num_dst) for b in blocks]
    for block, numbers, fanout in zip(blocks, edges, fanouts[::-1], strict=True):
        assert_equal([nodes[end] for end in block.edges()], [src[numbers], dst[numbers]])
        assert_equal(block.in_degrees(), np.minimum(degrees[nodes[: block.num_dst]], fanout % 9999))
        assert len(set(zip(block.edges()[1].numpy(), numbers.numpy(), strict=True))) == len(numbers)
        assert not set(numbers.numpy()) & set(excluded)


@pytest.mark.parametrize("across", ["places", "seeds"])
def test_every_subset_of_the_edges_is_equally_likely(across):
    star = tso.Graph(np.arange(8), np.zeros(8, int), 8)

    def draw(seeds, seed):
        return tso.sample_neighbors(star, seeds, [3], seed, exclude_edges=[0, 4]).edges[0]

    if across == "places":
        drawn = draw([0] * 4000, [0, 0])
    else:
        drawn = next(
            iter(tf.data.Dataset.range(4000).map(lambda i: draw([0], [i % 2, i // 2])).batch(4000))
        )
    assert_uniform(collections.Counter(map(tuple, drawn.numpy().reshape(-1, 3))), math.comb(6, 3))


def test_a_large_fanout_favours_no_edge():
    star = tso.Graph(np.zeros(2000, int), np.zeros(2000, int), 1)
    (drawn,) = tso.sample_neighbors(star, [0] * 400, [100], [3, 4]).edges
    assert all(len(set(row)) == 100 for row in drawn.numpy().reshape(-1, 100))
    assert_uniform(collections.Counter(drawn.numpy()), 2000)


@pytest.mark.parametrize(("edges", "num_dst"), [(10, 9), (150, 9), (10, 7), (150, 7)])
def test_non_edges_are_uniform_in_sparse_and_dense_graphs(rng, edges, num_dst):
    src, dst = rng.integers(9, size=edges), rng.integers(num_dst, size=edges)
    pairs = {(a, b) for a in range(9) for b in range(num_dst) if a != b or num_dst != 9}
    drawn = tso.sample_non_edges(tso.Graph(src, dst, 9, num_dst), 20_000, [5, 6])
    counts = collections.Counter(zip(*(each.numpy() for each in drawn), strict=True))
    assert set(counts) == pairs - set(zip(src, dst, strict=True))
    assert_uniform(counts, len(counts))


@pytest.mark.parametrize("edges", [30, 300])
def test_the_portable_forms_draw_the_same(rng, edges):
    graph = tso.Graph(*rng.integers(14, size=(2, edges)), 14)

    def draw(graph, seed):
        sample = tso.sample_neighbors(
            graph, [3, 1, 3], [2, -1, 0, 5], seed, exclude_edges=[7, 2, 7]
        )
        return tf.nest.flatten([sample, tso.sample_non_edges(graph, 50, seed)])

    with tso.portable():
        portable = tf.function(draw, autograph=False)(graph, tf.constant([-3, 2**40]))
    for pair in zip(portable, draw(graph, [-3, 2**40]), strict=True):
        assert_equal(*pair)


def test_bad_input_is_named():
    pair = tso.Graph([0, 1], [1, 0], 2)
    with invalid("`seeds[1]` = 2 is not in [0, 2)"):
        tso.sample_neighbors(pair, [0, 2], [1], [0, 0])
    with invalid("`exclude_edges[0]` = 2 is not in [0, 2)"):
        tso.sample_neighbors(pair, [0], [1], [0, 0], exclude_edges=[2])
    with raises(ValueError, "`fanouts[1]` = -2 is not in"):
        tso.sample_neighbors(pair, [0], [1, -2], [0, 0])
    with raises(ValueError, "`seed` must have shape (2,)"):
        tso.sample_neighbors(pair, [0], [1], 7)
    with raises(ValueError, "needs one set of nodes"):
        tso.sample_neighbors(tso.Graph([0], [0], 2, 1), [0], [1], [0, 0])
    with invalid("has no pair of nodes without an edge"):
        tso.sample_non_edges(pair, 1, [0, 0])


@pytest.mark.parametrize("nodes", [3, 9], ids=["listed", "tried"])
def test_pairs_of_equal_numbers_are_drawn_if_asked_for(nodes):
    graph = tso.Graph([0, 1], [0, 2], nodes)
    drawn = np.transpose(tso.sample_non_edges(graph, 9000, [1, 2], loops=True))
    counts = collections.Counter(map(tuple, drawn))
    assert not {(0, 0), (1, 2)} & set(counts)
    assert_uniform(counts, nodes**2 - 2)
