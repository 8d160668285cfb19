"""Samples of typed graphs and in time, as properties over random graphs."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.graph import typed
from tests.support import assert_equal, raises, reloaded
from tf_sparse_ops import layers

SIZES = [{"a": 7, "b": 7, "c": 7}, {"a": 9, "b": 4, "c": 0}]
every_size = pytest.mark.parametrize("sizes", SIZES, ids=["equal", "one_empty"])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def features(rng, sizes):
    return {
        kind: tf.constant(rng.normal(size=[size, 3]).astype(np.float32))
        for kind, size in sizes.items()
    }


def two_layers(graphs, conv=lambda: layers.GATConv(4)):
    x = {kind: keras.Input([3], name=kind) for kind in "abc"}
    blocks = tuple({key: tso.Graph.keras_input(f"{i}{key}") for key in graphs} for i in range(2))
    hidden = x
    for block in blocks:
        own = layers.Destinations()(hidden, block)
        mixed = layers.TypedConv({key: conv() for key in graphs})(hidden, block)
        hidden = {kind: mixed[kind] + keras.layers.Dense(4)(own[kind]) for kind in mixed}
    return keras.Model((x, blocks), hidden)


def gathered(x, nodes):
    return {kind: tf.gather(x[kind], nodes[kind]) for kind in x}


@every_size
@pytest.mark.parametrize("latest", [False, True])
def test_each_node_draws_its_fanout_in_each_relation(rng, sizes, latest):
    graphs, excluded = typed.random_graphs(rng, sizes), {"a__r__b": [0, 3, 3]}
    nodes, blocks, edges = tso.sample_neighbors(
        graphs, {"b": [1, 3, 1]}, [2, 3], [4, 5], exclude_edges=excluded, latest=latest
    )
    assert [len(set(nodes[kind].numpy())) + (kind == "b") for kind in "abc"] == [
        len(nodes[kind]) for kind in "abc"
    ]
    for key, fanout, block, numbers in (
        (key, *hop) for key in graphs for hop in zip([3, 2], blocks, edges, strict=True)
    ):
        (src, dst), (sources, targets) = typed.ends(graphs[key]), typed.ends(block[key])
        own = numbers[key].numpy()
        assert_equal(nodes[key[0]].numpy()[sources], src[own])
        for place, node in enumerate(nodes[key[-1]][: block[key].num_dst]):
            allowed = np.setdiff1d(np.flatnonzero(dst == node), excluded.get(key, []))
            drawn = set(own[targets == place])
            assert len(drawn) == min(fanout, len(allowed))
            assert drawn <= set(allowed[-fanout:] if latest else allowed)


@every_size
def test_with_every_edge_the_seeds_get_the_results_of_the_whole_graph(rng, sizes):
    graphs, x = typed.random_graphs(rng, sizes), features(rng, sizes)
    model, seeds = two_layers(graphs), {"a": [2, 2, 5], "b": [3]}
    nodes, blocks, _ = tso.sample_neighbors(graphs, seeds, [-1, -1], [0, 0])
    whole, sampled = model((x, (graphs, graphs))), model((gathered(x, nodes), blocks))
    for kind in "abc":
        close(sampled[kind], whole[kind].numpy()[seeds.get(kind, [])])


def test_in_time_a_seed_gets_the_result_of_the_graph_as_it_was(rng):
    graphs, x = typed.random_graphs(rng, SIZES[0]), features(rng, SIZES[0])
    model, seeds = two_layers(graphs), {"a": [2, 2], "b": [3, 2]}
    before = {kind: {key: rng.integers(-3, 40, 2) for key in graphs} for kind in seeds}
    nodes, blocks, _ = tso.sample_neighbors(graphs, seeds, [-1, -1], [0, 0], before=before)
    sampled = model((gathered(x, nodes), blocks))
    for kind, i in ((kind, i) for kind in seeds for i in range(2)):
        then = {
            key: tso.Graph(*typed.ends(graph)[:, : max(before[kind][key][i], 0)], 7)
            for key, graph in graphs.items()
        }
        close(sampled[kind][i], model((x, (then, then)))[kind][seeds[kind][i]])


def test_the_latest_edges_before_a_number_are_taken():
    star = tso.Graph(np.arange(1, 7), np.zeros(6, int), 7)
    nodes, _, (edges,) = tso.sample_neighbors(
        star, [0, 0], [2], [0, 0], before=[5, 1], latest=True, exclude_edges=[3]
    )
    assert (nodes.numpy().tolist(), edges.numpy().tolist()) == ([0, 0, 3, 5, 1], [2, 4, 0])


@pytest.mark.parametrize(("in_time", "latest"), [(False, True), (True, False), (False, False)])
def test_the_portable_form_draws_the_same(rng, in_time, latest):
    graphs, seeds = typed.random_graphs(rng, SIZES[1]), {"a": [1, 1, 8], "b": [0]}
    before = {t: {key: rng.integers(-3, 40, len(s)) for key in graphs} for t, s in seeds.items()}
    options = {"before": before if in_time else None, "exclude_edges": {"a__r__a": [1, 5]}}

    def draw(graphs):
        return tso.sample_neighbors(graphs, seeds, [2, -1, 1], [1, 2], latest=latest, **options)

    with tso.portable():
        portable = tf.function(draw, autograph=False)(graphs)
    tf.nest.map_structure(assert_equal, portable, draw(graphs))


@pytest.mark.parametrize("reduce_op", ["sum", "mean", "max", "min"])
def test_each_type_gets_the_reduction_of_its_relations_and_loops_only_within_a_type(rng, reduce_op):
    graphs, x = typed.random_graphs(rng, SIZES[0]), features(rng, SIZES[0])
    convs = {key: layers.GATv2Conv(2) for key in graphs}
    edge_features = {"a__r__b": tf.random.normal([30, 2])}
    out = layers.TypedConv(convs, reduce_op)(x, graphs, edge_features=edge_features)
    for kind in "abc":
        each = [
            conv(
                x[kind] if key[0] == kind else (x[key[0]], x[kind]),
                graphs[key],
                edge_features=edge_features.get(key),
            )
            for key, conv in convs.items()
            if key[-1] == kind
        ]
        close(out[kind], getattr(np, reduce_op)(each, axis=0))


def test_sizes_that_disagree_name_both_keys():
    graphs = {"a__r__b": tso.Graph([0], [0], 2, 3), "b__s__a": tso.Graph([0], [0], 4, 2)}
    text = "The type 'b' has 3 nodes in 'a__r__b', but 4 in 'b__s__a'"
    with raises(ValueError, text):
        tso.sample_neighbors(graphs, {"a": [0]}, [1], [0, 0])
    layer = layers.TypedConv({key: layers.SAGEConv(2) for key in graphs})
    x = {"a": tf.ones([2, 1]), "b": tf.ones([4, 1])}
    with raises(ValueError, text):
        layer(x, graphs)
    specs = tf.nest.map_structure(
        lambda t: tf.TensorSpec([None, *t.shape[1:]], t.dtype), (x, graphs)
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"a__r__b.*but 4 in.*b__s__a"):
        tf.function(layer, specs)(x, graphs)


@pytest.mark.filterwarnings("ignore:Gradients do not exist")  # For the types that have no label.
def test_a_typed_model_trains_on_batches_saves_loads_and_exports(rng, tmp_path):
    graphs, x = typed.random_graphs(rng, SIZES[0]), features(rng, SIZES[0])
    both = two_layers(graphs, lambda: layers.SAGEConv(4))
    model = keras.Model(both.input, both.output["a"])
    model.compile(keras.optimizers.Adam(0.03), "mse")
    labels = rng.normal(size=[7, 4])
    batches = tso.data.sample_batches(graphs, x, labels, {"a": np.arange(7)}, [9, 9], 4)
    losses = model.fit(batches, epochs=6, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    copy, whole = reloaded(model, tmp_path), (x, (graphs, graphs))
    close(copy.predict_on_batch(whole), expected := model(whole))
    tso.export(copy, tmp_path / "served", [model.input], kernels=False)
    served = tf.saved_model.load(tmp_path / "served")
    close(served.serve(whole), expected)
    block, _ = next(iter(batches))
    close(served.serve(block), model(block))


def test_a_traced_layer_takes_graphs_of_known_nodes_and_unknown_edges(rng):
    graphs, x = typed.random_graphs(rng, SIZES[0]), features(rng, SIZES[0])
    layer = layers.TypedConv({key: layers.SAGEConv(2) for key in graphs})
    drop = layers.DropEdge(1e-9)

    def with_fewer():
        return layer(x, {key: drop(graph, training=True) for key, graph in graphs.items()})

    close(layer(x, graphs)["a"], tf.function(with_fewer, autograph=False)()["a"])
