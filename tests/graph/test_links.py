"""Nothing that is to be predicted reaches the model's input."""

import collections

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf

import tf_sparse_ops as tso
from tests.graph import typed
from tests.graph.test_sampling import assert_uniform
from tests.support import assert_equal, raises


def pairs_of(ends):
    return set(map(tuple, np.transpose(ends).tolist()))


@pytest.mark.parametrize("undirected", [False, True])
def test_a_split_holds_every_edge_once_and_no_pair_in_two_parts(rng, undirected):
    ends = rng.integers(30, size=[2, 3000])
    parts = tso.split_edges(tso.Graph(*ends, 30), [0.7, 0, 0.3], [1, 2], undirected=undirected)
    assert sorted(np.concatenate(parts)) == list(range(3000))
    assert [len(part) for part in parts] == pytest.approx([2100, 0, 900], abs=20)
    first, _, last = (pairs_of(ends[:, part]) for part in parts)
    assert not first & last
    assert bool(first & {pair[::-1] for pair in last}) != undirected


def test_a_split_of_a_symmetric_graph_must_say_what_it_is():
    graph = tso.Graph([0, 1, 2], [1, 0, 2], 3)
    with raises(ValueError, "Pass `undirected=True`"):
        tso.split_edges(graph, [0.5, 0.5], 0)
    with raises(ValueError, "add up to 1"):
        tso.split_edges(graph, [0.5, 0.4], 0, undirected=True)


def test_no_pair_of_a_batch_is_in_its_blocks_and_every_other_edge_is(rng):
    ends, extra = rng.integers(14, size=[2, 60]), rng.integers(14, size=[2, 5])
    links = np.concatenate([ends[:, :16], extra], axis=1)
    batches = tso.data.sample_links(
        tso.Graph(*ends, 14), None, links, [-1, -1], 4, negatives=2, edge_data=np.arange(60)
    )
    assert len(batches) == 6
    for number, ((rows, nodes, blocks, edges), labels) in enumerate(batches.as_numpy_iterator()):
        pairs, own = nodes[rows], links[:, 4 * number :][:, :4].T
        assert labels.tolist() == [1] * len(own) + [0] * 2 * len(own)
        assert_equal(pairs[: len(own)], own)
        assert_equal(pairs[len(own) :, 0], own[:, 0].repeat(2))
        assert not pairs_of(pairs[len(own) :].T) & (pairs_of(ends) | pairs_of(links))
        hidden = pairs_of(pairs.T) | pairs_of(pairs.T[::-1])
        for block, numbers in zip(
            map(tso.as_graph, tf.nest.map_structure(tf.constant, blocks)), edges, strict=True
        ):
            assert_equal(nodes[typed.ends(block)], ends[:, numbers])
            reached = np.isin(ends[1], nodes[: block.num_dst])
            assert pairs_of(ends[:, numbers]) == pairs_of(ends[:, reached]) - hidden


def test_negatives_are_uniform_and_new_in_each_epoch():
    graph = tso.Graph([3, 3, 3, 0], [0, 9, 9, 5], 10)
    batches = tso.data.sample_links(graph, None, ([3], [4]), [0], 1, negatives=3000)
    first, second = (nodes.numpy()[rows[1:, 1]] for (rows, nodes, _), _ in batches.repeat(2))
    assert set(first) == {1, 2, 5, 6, 7, 8}
    assert_uniform(collections.Counter(first), 6)
    assert (first != second).any()
    with raises(ValueError, "`links[0][0]` = 0 has an edge or a link to every destination"):
        tso.data.sample_links(tso.Graph([0], [1], 3), None, ([0], [2]), [1], 1)


@pytest.mark.parametrize("sizes", [{"a": 14, "b": 14, "c": 14}, {"a": 9, "b": 20, "c": 0}])
def test_a_typed_pair_is_hidden_in_every_relation_between_its_types(rng, sizes):
    graphs = typed.random_graphs(rng, sizes, 40)
    links = typed.ends(graphs["a__r__b"])
    batches = tso.data.sample_links(graphs, None, {"a__r__b": links}, [-1], 16, shuffle=True)
    for (rows, nodes, (block,)), labels in batches:
        pairs = np.stack([nodes[kind].numpy()[rows[:, i]] for i, kind in enumerate("ab")])
        assert pairs_of(pairs[:, labels == 1]) <= pairs_of(links)
        assert not pairs_of(pairs[:, labels == 0]) & pairs_of(links)
        for key, graph in graphs.items():
            (src, dst), ends = typed.ends(block[key]), typed.ends(graph)
            seen = pairs_of([nodes[key[0]].numpy()[src], nodes[key[-1]].numpy()[dst]])
            hidden = {"ab": pairs_of(pairs), "ba": pairs_of(pairs[::-1])}.get(key[::6], set())
            reached = np.isin(ends[1], nodes[key[-1]][: block[key].num_dst])
            assert seen == pairs_of(ends[:, reached]) - hidden


@pytest.mark.parametrize(
    "as_time",
    [lambda t: t + 2**60, lambda t: t + 0.5, lambda t: np.datetime64("2020-01-01T00:00:00") + t],
    ids=["large", "float", "date"],
)
def test_in_time_a_tree_holds_exactly_the_earlier_edges_with_their_ages(rng, as_time):
    ends, times = rng.integers(6, size=[2, 40]), rng.integers(8, size=40)
    options = {"edge_time": as_time(times), "link_time": as_time(times), "negatives": 2}
    batches = tso.data.sample_links(
        tso.Graph(*ends, 6), None, ends, [-1, -1], 40, edge_data=np.arange(40), **options
    )
    (((rows, nodes, blocks, ages, edges), _),) = batches
    rows, nodes, link_of = rows.numpy(), nodes.numpy(), np.r_[:40, np.arange(80) // 2]
    assert_equal(nodes[rows[:40]], ends.T)
    assert (nodes[rows[40:, 1]] != ends[1].repeat(2)).all()
    now = np.full(len(nodes), -1)
    now[rows] = times[link_of, None]
    for block, age, numbers in reversed([*zip(blocks, ages, edges, strict=True)]):
        (src, dst), numbers = typed.ends(block), numbers.numpy()
        assert set(now[src] - now[dst]) <= {0} | set(-1 - now[dst])
        now[src] = now[dst]
        assert_equal(nodes[[src, dst]], ends[:, numbers])
        np.testing.assert_allclose(age, now[dst] - times[numbers], rtol=1e-6)
        for place in range(int(block.num_dst)):
            earlier = np.flatnonzero((ends[1] == nodes[place]) & (times < now[place]))
            assert sorted(numbers[dst == place]) == earlier.tolist()


def test_typed_links_in_time_see_only_earlier_edges(rng):
    graphs = typed.random_graphs(rng, {"a": 5, "b": 5, "c": 5})
    times = {key: rng.integers(6, size=30) for key in graphs}
    links = {"b__r__a": typed.ends(graphs["b__r__a"])}
    options = {"edge_time": times, "link_time": times["b__r__a"], "edge_data": times}
    (((rows, _, (block,), (ages,), (seen,)), _),) = tso.data.sample_links(
        graphs, None, links, [3], 30, latest=True, **options
    )
    for key, side in ("a__r__b", 0), ("a__r__a", 1), ("c__r__a", 1):
        now = dict(zip(rows.numpy()[:, side], np.tile(times["b__r__a"], 2), strict=True))
        assert_equal(seen[key].numpy() + ages[key], [now[d] for d in typed.ends(block[key])[1]])
        assert ages[key].numpy().min() > 0


def test_loaders_take_features_from_scipy(rng):
    x = rng.normal(size=[9, 4]).astype(np.float32) * (rng.random([9, 4]) < 0.4)
    graph = tso.Graph(*rng.integers(9, size=[2, 20]), 9)
    sparse, dense = (
        next(iter(tso.data.sample_batches(graph, each, None, [4, 2], [-1], 2)))[0][0]
        for each in (scipy.sparse.csc_matrix(x), x)
    )
    assert_equal(tf.sparse.to_dense(sparse), dense)


@pytest.mark.parametrize(
    ("coarse", "fine"), [("float32", "int64"), ("float32", "float64"), ("M8[D]", "M8[s]")]
)
def test_times_that_may_have_been_rounded_apart_are_refused(coarse, fine):
    times = np.array([1_700_000_001]).astype(fine)
    with raises(TypeError, "must have one type"):
        tso.data.sample_links(
            tso.Graph([0], [1], 2),
            None,
            ([0], [1]),
            [1],
            1,
            edge_time=times.astype(coarse),
            link_time=times,
        )


def test_one_missing_reverse_does_not_hide_that_a_graph_is_undirected():
    src, dst = tso.Graph(np.arange(50), np.arange(50) + 1, 51).undirected().edges()
    with raises(ValueError, "Pass `undirected=True`"):
        tso.split_edges(tso.Graph(src[1:], dst[1:], 51), [0.5, 0.5], 0)
