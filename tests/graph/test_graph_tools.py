"""Prediction layer by layer, and the small tools."""

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf

import tf_sparse_ops as tso
from tests.graph import typed
from tests.support import assert_equal, invalid, raises, reloaded
from tf_sparse_ops import layers


def residual_gcn():
    x, block = keras.Input([4]), tso.Graph.keras_input()
    return keras.Model((x, block), layers.GCNConv(4)(x, block) + layers.Destinations()(x, block))


@pytest.mark.parametrize("batch_size", [1, 7, 40])
def test_layer_by_layer_gives_the_whole_graphs_result(rng, batch_size):
    graph, x = tso.Graph(*rng.integers(20, size=[2, 50]), 23), rng.normal(size=[23, 6]).astype("f")
    stack = [
        layers.GCNConv(4, "tanh"),
        layers.LGConv(),
        layers.GATConv(2, 2, dropout=0.5),
        layers.GCNConv(4, add_self_loops=False),
    ]
    expected = x
    for layer in stack:
        expected = layer(expected, graph)
    stack.append(residual_gcn())
    actual = tso.predict_nodes(stack, scipy.sparse.csr_array(x), graph, batch_size)
    np.testing.assert_allclose(actual, stack[-1]((expected, graph)), atol=1e-5)


def test_each_edge_is_read_once_for_each_layer(rng):
    class Spy(layers.GraphLayer):
        def call(self, x, block):
            seen.append((int(block.num_dst), int(block.num_edges)))
            return block.send_u_recv(x)

    seen, graph = [], tso.Graph(*rng.integers(10, size=[2, 99]), 10)
    tso.predict_nodes([Spy(), Spy()], tf.ones([10, 1]), graph, 4)
    assert [size for size, _ in seen] == [4, 4, 2] * 2
    assert sum(edges for _, edges in seen) == 2 * 99


def test_a_typed_graph_is_predicted_layer_by_layer_too(rng):
    sizes = {"a": 9, "b": 4, "c": 0}
    graphs = typed.random_graphs(rng, sizes)
    expected = x = {t: rng.normal(size=[size, 3]).astype("f") for t, size in sizes.items()}
    stack = [
        layers.TypedConv(
            {k: (layers.GCNConv if k == "a__r__a" else layers.SAGEConv)(2) for k in graphs}
        )
        for _ in range(2)
    ]
    for layer in stack:
        expected = layer(expected, graphs)
    for kind, rows in tso.predict_nodes(stack, x, graphs, 4).items():
        np.testing.assert_allclose(rows, expected[kind], atol=1e-5)


def test_a_matrix_becomes_its_transposed_product(rng):
    matrix = scipy.sparse.coo_array((rng.random(30), rng.integers(4, size=[2, 30])), shape=(5, 7))
    graph, weights = tso.Graph.from_scipy(matrix)
    x = rng.random([5, 2]).astype("f")
    np.testing.assert_allclose(graph.send_ue_recv(x, weights, "mul"), matrix.T @ x, rtol=1e-5)
    assert matrix.nnz == 30


def test_a_subgraph_has_the_edges_among_its_nodes(rng):
    ends, nodes = rng.integers(12, size=[2, 90]), rng.permutation(12)[:5]
    part, edges = (graph := tso.Graph(*ends, 12)).subgraph(nodes)
    assert_equal(edges, np.flatnonzero(np.isin(ends, nodes).all(axis=0)))
    assert_equal(nodes[typed.ends(part)], ends[:, edges])
    assert int(graph.subgraph([])[0].num_src) == 0
    with invalid("`nodes[2]` = 4 is a repeat"):
        graph.subgraph([4, 1, 4])


def test_edges_are_dropped_with_their_data_in_training_only(rng, tmp_path):
    ends = rng.integers(50, size=[2, 4000])
    graph, drop = tso.Graph(*ends, 50), layers.DropEdge(0.25)
    (fewer, kept), (_, again) = (drop(graph, tf.range(4000), training=True) for _ in range(2))
    assert_equal(typed.ends(fewer), ends[:, kept])
    assert len(kept) == pytest.approx(3000, abs=140)
    assert set(kept.numpy()) != set(again.numpy())

    x, given = keras.Input([1]), tso.Graph.keras_input()
    model = reloaded(keras.Model((x, given), layers.SendRecv()(x, drop(given))), tmp_path)
    sums = [
        float(tf.reduce_sum(model((tf.ones([50, 1]), graph), training=t))) for t in (False, True)
    ]
    assert sums == [4000, pytest.approx(3000, abs=140)]


def test_a_block_stays_a_block_when_edges_are_dropped():
    (block,) = tso.sample_neighbors(tso.Graph([0, 1], [1, 0], 3), [0, 1], [1], [0, 0]).blocks
    with raises(ValueError, "does not know its nodes' degrees"):
        layers.GCNConv(1)(tf.ones([2, 1]), layers.DropEdge(0.5)(block, training=True))


@pytest.mark.parametrize("loads", [False, True])
def test_a_graph_model_refuses_other_blocks_than_it_was_made_for(tmp_path, loads):
    keys, x = ["u__buys__i", "u__views__i"], {"u": keras.Input([2]), "i": keras.Input([2])}
    block = {key: tso.Graph.keras_input(key) for key in keys}
    convolve = tso.layers.TypedConv({key: tso.layers.SAGEConv(1) for key in keys})
    model = tso.GraphModel((x, (block,)), convolve(x, tso.layers.DropEdge(0.5)(block))["i"])
    rows, graphs = (
        dict.fromkeys(x, tf.eye(2)),
        {key: tso.Graph([i], [i], 2) for i, key in enumerate(keys)},
    )
    expected = convolve(rows, graphs)["i"]
    model = reloaded(model, tmp_path) if loads else model
    with_another = rows, (graphs | {"a__b__c": graphs[keys[0]]},)
    np.testing.assert_allclose(model.predict_on_batch(with_another), expected, rtol=1e-5)
    renamed = {"u__buys__i": graphs[keys[0]], "u__browses__i": graphs[keys[1]]}
    for blocks, text in [
        ((graphs, graphs), "`inputs[1]` must have 1 entries, but has 2"),
        ((renamed,), "`inputs[1][0]` must be a dict with the key 'u__views__i'"),
    ]:
        with raises(ValueError, text):
            model((rows, blocks))


def test_predict_nodes_looks_nodes_up_and_names_a_layer_that_passes_no_messages():
    graph, ids, block = (
        tso.Graph([0, 1], [1, 2], 3),
        keras.Input([], dtype="int64"),
        tso.Graph.keras_input(),
    )
    vectors = tso.layers.EmbeddingBag(3, 4, "single")(ids)
    first = tso.GraphModel((ids, block), tso.layers.SAGEConv(2)(vectors, block))
    np.testing.assert_allclose(
        tso.predict_nodes([first], None, graph, 2), first((tf.range(3), graph)), 1e-5
    )
    with raises(TypeError, "passes no messages"):
        tso.predict_nodes([first, keras.layers.Dense(1)], None, graph, 2)
    with raises(TypeError, "passes no messages"):
        tso.predict_nodes(first.layers, None, graph, 2)
    with raises(TypeError, "not be the model itself"):
        tso.predict_nodes(first, None, graph, 2)
