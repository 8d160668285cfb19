"""What every convolution takes: blocks, signals, sparse features. Its formula is in test_pyg.py."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.graph import reference
from tests.support import (
    assert_close,
    assert_config_round_trips,
    assert_derivatives_match_differences,
    assert_equal,
    int_input,
    invalid,
    normal,
    raises,
    taped,
    to_numpy,
    traced,
)
from tf_sparse_ops import layers

SRC, DST = np.array([0, 0, 1, 2, 2, 3, 1, 4, 5]), np.array([1, 1, 2, 2, 2, 0, 0, 3, 0])
NODES, WIDTH = 7, 3
EDGE_DATA = {
    "edge_weight": np.linspace(1, 2, 9),
    "edge_features": np.sin(np.arange(27.0)).reshape(9, WIDTH),
    "edge_type": np.array([0, 1, 1, 1, 2, 0, 0, 2, 1]),
}
BIASED = {"bias_initializer": "random_normal"}
KINDS = {
    "gcn": (lambda: layers.GCNConv(4, **BIASED), "edge_weight"),
    "plain_gcn": (lambda: layers.GCNConv(4, normalize=False), "edge_weight"),
    "lg": (layers.LGConv, "edge_weight"),
    "plain_lg": (lambda: layers.LGConv(normalize=False), "edge_weight"),
    "sage": (lambda: layers.SAGEConv(4, **BIASED), None),
    "sage_max": (lambda: layers.SAGEConv(4, "max"), None),
    "gat": (lambda: layers.GATConv(2, 3, concat=False, **BIASED), None),
    "gatv2": (lambda: layers.GATv2Conv(2, 3, **BIASED), "edge_features"),
    "transformer": (lambda: layers.TransformerConv(2, 3, concat=False), "edge_features"),
    "gin": (lambda: layers.GINConv(keras.layers.Dense(4, "tanh"), 0.5, True), "edge_features"),
    "rgcn": (lambda: layers.RGCNConv(4, 3, num_bases=2), "edge_type"),
}
ATTENTION = ["gat", "gatv2", "transformer"]


@pytest.fixture
def make(kind):
    """The layer of this kind in float64, and its data for some of the edges."""
    keras.config.set_dtype_policy("float64")
    factory, name = KINDS[kind]
    return factory(), lambda edges=slice(None): {name: EDGE_DATA[name][edges]} if name else {}


@pytest.mark.parametrize("kind", KINDS)
def test_signals_are_so_many_calls_and_sparse_features_are_dense_ones(rng, make, kind):
    (layer, data), graph = make, tso.Graph(SRC, DST, NODES)
    x = rng.normal(size=(2, NODES, WIDTH)) * (rng.random((2, NODES, WIDTH)) < 0.6)
    apart = [taped(lambda x: layer(x, graph, **data()) ** 2, [tf.constant(each)]) for each in x]
    together = taped(lambda x: layer(x, graph, **data()) ** 2, [tf.constant(x)])
    assert_close(together[0], [each[0] for each in apart])
    assert_close(together[1][0], [each[1][0] for each in apart])
    assert layer.compute_output_shape(x.shape) == (2, None, together[0].shape[2]) or kind == "gin"
    if kind == "gin":
        with raises(TypeError, "takes no sparse `x`"):
            layer(tf.sparse.from_dense(x[0]), graph)
        return
    results = [
        taped(
            lambda *_, rows=rows: layer(rows, graph, **data()) ** 2,
            [each.value for each in layer.weights],
        )
        for rows in (tf.sparse.from_dense(x[0]), x[0])
    ]
    for actual, expected in zip(*map(tf.nest.flatten, results), strict=True):
        assert_close(tf.convert_to_tensor(actual), to_numpy(expected))


@pytest.mark.parametrize("kind", KINDS)
def test_a_block_gives_the_first_rows_of_the_whole_graph(rng, make, kind):
    (layer, data), x, kept = make, normal(rng, [NODES, WIDTH]), DST < 3
    whole, block = tso.Graph(SRC, DST, NODES), tso.Graph(SRC[kept], DST[kept], NODES, 3)
    expected = to_numpy(layer(x, whole, **data()))[:3]
    specs = [[tf.TensorSpec([None], tf.uint32)] * len(block), tf.TensorSpec([None, WIDTH], x.dtype)]
    on_any = tf.function(lambda graph, x: layer(x, graph, **data(kept)), specs, autograph=False)
    if kind in ("gcn", "lg"):
        with raises(ValueError, "`normalize=False`"):
            layer(x, block, **data(kept))
        with raises(tf.errors.InvalidArgumentError, "A block of 7 sources and 3 destinations"):
            on_any(list(block), x)
        return
    assert_close(on_any(list(block), x), expected)
    assert_close(
        layer(x if kind == "gin" else tf.sparse.from_dense(x), block, **data(kept)), expected
    )


@pytest.mark.parametrize("kind", ["sage", "sage_max", "gin", "rgcn"])
def test_one_row_does_not_stand_for_every_destination(rng, make, kind):
    (layer, data), x, graph = make, normal(rng, [1, WIDTH]), tso.Graph(0 * SRC, DST, 1, NODES)
    with raises(ValueError, "The graph has 7 destinations, but `x` has 1 rows"):
        layer(x, graph, **data())
    spec = tf.TensorSpec([None, WIDTH], x.dtype)
    with invalid("The graph has 7 destinations, but `x` has 1 rows"):
        tf.function(lambda x: layer(x, graph, **data()), [spec], autograph=False)(x)


@pytest.mark.parametrize("kind", ["gatv2", "transformer", "gin", "rgcn", "lg"])
def test_second_derivatives_reach_the_edge_data_and_the_attention_weights(rng, make, kind):
    (layer, data), graph = make, tso.Graph(SRC, DST, NODES)
    ((name, values),) = data().items()

    def function(x, at_edges=values):
        if kind not in ATTENTION:
            return layer(x, graph, **{name: at_edges})
        return tf.concat(
            [
                tf.reshape(each, [-1])
                for each in layer(x, graph, return_attention=True, **{name: at_edges})
            ],
            0,
        )

    inputs = [rng.normal(size=(NODES, WIDTH)), values][: 1 + (kind != "rgcn")]
    assert_derivatives_match_differences(function, inputs, rng)


@pytest.mark.parametrize("kind", ["gatv2"])
def test_gatv2_gives_a_loop_the_mean_of_the_other_edges_and_the_rest_of_the_attention(rng, make):
    (layer, data), x = make, rng.normal(size=(NODES, WIDTH))
    output, shares = layer(x, SRC, DST, return_attention=True, **data())
    weights = {each.name: each.numpy() for each in layer.weights}
    features, others = EDGE_DATA["edge_features"], SRC != DST
    means, _ = reference.send_recv(
        features, np.flatnonzero(others), DST[others], "mean", np.zeros((NODES, WIDTH))
    )
    at_src, at_dst = (
        (x @ weights[f"{end}_kernel"] + weights[f"{end}_bias"]).reshape(-1, 3, 2)
        for end in ("src", "dst")
    )
    at_edges = (np.concatenate([features, means]) @ weights["edge_kernel"]).reshape(-1, 3, 2)
    expected, _, all_shares = reference.attention(
        SRC, DST, True, at_dst, at_src, at_src, weights["attention"], edge_key=at_edges
    )
    assert_close(output, expected.reshape(NODES, -1) + weights["bias"])
    assert_close(shares, all_shares[: len(SRC)])


@pytest.mark.parametrize("cls", [layers.GATConv, layers.GATv2Conv, layers.TransformerConv])
def test_dropout_has_the_gradient_of_the_portable_form(rng, cls):
    layer, x = cls(2, 3, dropout=0.5, dtype="float64"), normal(rng, [2, NODES, WIDTH])
    plain, state = layer(x, SRC, DST), layer.seed_generator.state.numpy()

    def step():
        layer.seed_generator.state.assign(state)
        return tf.nest.flatten(taped(lambda x: layer(x, SRC, DST, training=True) ** 2, [x]))

    with tso.portable():
        expected = step()
    for pair in zip(step(), expected, strict=True):
        assert_close(*pair)
    assert not np.allclose(expected[0], plain**2)


@pytest.mark.parametrize("kind", ATTENTION)
def test_no_tensor_of_a_step_has_a_row_of_features_for_each_edge(rng, make):
    (layer, _), graph = make, tso.Graph(*rng.integers(NODES, size=(2, 1000)), NODES)
    layer(x := normal(rng, [NODES, WIDTH]), graph)
    step = tf.function(lambda x: taped(lambda x: layer(x, graph), [x]), autograph=False)
    tensors = [
        each for op in step.get_concrete_function(x).graph.get_operations() for each in op.outputs
    ]
    assert max(each.shape.num_elements() or 0 for each in tensors) == 1000


def test_gat_built_on_a_pair_uses_both_kernels_on_one_input(rng):
    layer, x = layers.GATConv(2, add_self_loops=False), normal(rng, [NODES, WIDTH], tf.float32)
    expected = layer((x, x), SRC, DST)
    assert_equal(layer(x, SRC, DST), expected)


def test_gcn_weights_stand_in_for_the_normalisation(rng):
    graph, x = tso.Graph(SRC, DST, NODES), normal(rng, [NODES, WIDTH], tf.float32)
    normalised, plain = (
        layers.GCNConv(2, normalize=flag, kernel_initializer="ones") for flag in (True, False)
    )
    looped = graph.with_self_loops()
    assert_close(
        plain(x, looped, edge_weight=tso.gcn_weights(looped)), to_numpy(normalised(x, graph))
    )
    weights = EDGE_DATA["edge_weight"]
    degrees = np.bincount(DST, weights, NODES)
    products = np.where(degrees[SRC] > 0, degrees[SRC] * degrees[DST], np.inf)
    assert_close(tso.gcn_weights(graph, weights), weights / np.sqrt(products))


def test_bad_input_is_named():
    ring, x = tso.Graph([0, 1, 2, 3], [1, 2, 3, 0], 4), tf.ones([4, 2])
    weights = tf.constant([0.5, -2, 1, 1])
    for layer in layers.GCNConv(2), layers.LGConv():
        with invalid("`edge_weight` gives node 2 the degree -"):
            layer(x, ring, edge_weight=weights)
    with invalid("`edge_weight` gives node 2 the degree -2"):
        tso.gcn_weights(ring, weights)
    with invalid("`edge_type[1]` = 2 is not in [0, 2)"):
        layers.RGCNConv(2, 2)(x, ring, edge_type=tf.constant([0, 2, 0, 0]))
    with raises(ValueError, "`edge_features` must have shape (4, 2)"):
        layers.GINConv(keras.layers.Identity())(x, ring, edge_features=tf.ones([4, 3]))
    (layer := layers.GATv2Conv(2))(x, ring)
    with raises(ValueError, "was built without `edge_features`"):
        layer(x, ring, edge_features=x)
    with invalid("`sizes` adds up to 3 nodes, but `x` has 4 rows"):
        layers.GraphPool()(x, tf.constant([1, 2]))
    with invalid("`sizes[1]` = -1 is not in"):
        layers.GraphPool()(x, tf.constant([4, -1, 1]))
    (layer := layers.TransformerConv(2))(x, ring, edge_features=x)
    with raises(ValueError, "built with `edge_features`, but is called without"):
        layer(x, ring)
    with invalid("the graph has 4 nodes, but `x` has 3 rows"):
        layers.GCNConv(2)(x[:3], ring)
    with raises(ValueError, "take no width of the input"):
        layers.GCNConv(1433, 16)
    with raises(ValueError, "`concat` must be True or False, but is 8"):
        layers.GATConv(1433, 16, 8)


@keras.saving.register_keras_serializable("tests")
class EdgeConv(layers.GraphLayer):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(units)

    def build(self, x_shape):
        self.dense.build(x_shape)

    def call(self, x, graph):
        return graph.reversed().send_u_recv(self.dense(x), "max")


@pytest.mark.parametrize(
    "policy", ["float32", pytest.param("mixed_bfloat16", marks=pytest.mark.slow)]
)
def test_the_newer_layers_and_a_users_own_fit_save_load_and_serve(rng, tmp_path, policy):
    keras.config.set_dtype_policy(policy)
    inputs = sizes, x, graph, features, types = (
        int_input(),
        keras.Input([WIDTH]),
        tso.Graph.keras_input(),
        keras.Input([WIDTH]),
        int_input(),
    )
    x = layers.GINConv(
        keras.Sequential([keras.layers.Dense(4), keras.layers.BatchNormalization()]),
        train_epsilon=True,
    )(x, graph, edge_features=features)
    x = layers.GATv2Conv(2, 2, dropout=0.1)(x, graph, edge_features=features)
    x, _ = layers.TransformerConv(2, 2)(x, graph, edge_features=features, return_attention=True)
    x = layers.RGCNConv(4, 3)(x + layers.LGConv()(x, graph), graph, edge_type=types)
    model = keras.Model(inputs, layers.GraphPool("sum")(EdgeConv(1)(x, graph), sizes))
    model.compile(keras.optimizers.Adam(0.02), "mse")
    arrays = (
        [4, 3],
        np.float32(rng.normal(size=(NODES, WIDTH))),
        np.float32(EDGE_DATA["edge_features"]),
        EDGE_DATA["edge_type"],
    )
    sizes, x, features, types = map(tf.constant, arrays)
    batch = tf.cast(sizes, tf.int64), x, tso.Graph(SRC, DST, NODES), features, types
    data = tf.data.Dataset.from_tensors((batch, [2.0, -1.0]))
    losses = model.fit(data.repeat(20), epochs=3, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < 0.3 * losses[0]
    model.save(tmp_path / "model.keras")
    assert_equal(
        (loaded := keras.saving.load_model(tmp_path / "model.keras"))(batch), to_numpy(model(batch))
    )
    # Traced too, since oneDNN may fuse a graph's bfloat16 product and bias, and round once.
    with_kernels = to_numpy(tf.function(model)(batch))
    with tso.portable():
        assert_close(tf.function(loaded)(batch), with_kernels)


def test_configs_round_trip():
    every_argument = 3, 2, False, 0.5, "elu", False
    assert_config_round_trips(layers.GATv2Conv, *every_argument, False, 7)
    assert_config_round_trips(layers.TransformerConv, *every_argument, 7)
    assert_config_round_trips(layers.RGCNConv, 3, 5, 2, "elu", False)
    assert_config_round_trips(layers.GCNConv, 3, normalize=False)
    assert_config_round_trips(layers.GINConv, keras.layers.Dense(2), 0.5, True)
    assert_config_round_trips(layers.LGConv, False)
    assert_config_round_trips(layers.GraphPool, "Max")


@pytest.mark.parametrize("kind", ["gat", "gatv2", "transformer", "sage", "gin"])
def test_repeated_seeds_each_get_the_row_of_the_whole_graph(rng, make):
    (layer, data), graph = make, tso.Graph(SRC, DST, NODES)
    x, seeds = rng.normal(size=(NODES, WIDTH)), [2, 0, 2, 2, 0]  # Node 2 has two loops.
    nodes, (block,), (edges,) = tso.sample_neighbors(graph, seeds, [-1], [0, 0])
    expected = to_numpy(layer(x, graph, **data()))[seeds]
    assert_close(layer(x[nodes], block, **data(edges)), expected)


def test_gcn_adds_loops_without_normalizing_if_told_to(rng):
    def gcn(**options):
        return layers.GCNConv(1, use_bias=False, kernel_initializer="ones", **options)

    x, edge = tf.constant([[1.0], [10.0]]), tso.Graph([0], [1], 2)
    assert_equal(gcn(add_self_loops=True, normalize=False)(x, edge), [[1], [11]])
    assert_equal(gcn(normalize=False)(x, edge), [[0], [1]])

    x, weights = rng.normal(size=(NODES, 1)), EDGE_DATA["edge_weight"]
    layer = gcn(add_self_loops=True, normalize=False, dtype="float64")
    for given in None, weights:
        matrix = np.zeros((NODES, NODES))
        np.add.at(matrix, (DST, SRC), 1 if given is None else given)
        np.fill_diagonal(matrix, 1)
        matrix[2, 2] = 1 if given is None else given[4]  # The last of its loops.
        assert_close(layer(x, SRC, DST, edge_weight=given), matrix @ x)
        block = tso.Graph(SRC, DST, NODES, 4)
        assert_close(layer(x, block, edge_weight=given), matrix[:4] @ x)
    assert_derivatives_match_differences(
        lambda x, weights: layer(x, SRC, DST, edge_weight=weights), [x, weights], rng, order=1
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("units", [1, 3, 16])
@pytest.mark.parametrize("cls", [layers.GATConv, layers.GATv2Conv, layers.TransformerConv])
def test_a_head_that_is_not_finite_leaves_the_others_as_they_were(rng, cls, units, bad):
    def results():
        out, grads = taped(lambda *_: layer(x, graph), [each.value for each in layer.weights])
        by_head = (np.reshape(each, (-1, 5, units)) for each in (out, *grads))
        return np.delete(np.concatenate(list(by_head)), 1, axis=1)

    layer, graph = cls(units, heads=5), tso.Graph(SRC, DST, NODES)
    layer(x := normal(rng, [NODES, WIDTH], tf.float32), graph)
    expected, healthy = results(), layer.get_weights()
    for place, weight in enumerate(healthy):
        spoilt = weight.copy()
        spoilt.reshape(-1, 5, units)[0, 1, 0] = bad
        layer.set_weights([*healthy[:place], spoilt, *healthy[place + 1 :]])
        assert np.isnan(layer(x, graph)).any() or np.isinf(bad)  # -inf would mask the edges.
        assert_equal(results(), expected)


@pytest.mark.parametrize("cls", [functools.partial(layers.GCNConv, 2), layers.LGConv])
def test_a_sampled_block_that_is_square_does_not_pass_for_a_whole_graph(cls):
    full = tso.Graph(*np.divmod(np.arange(9), 3), 3)
    batches = tso.data.sample_batches(full, tf.ones([3, 2]), None, [0, 1, 2], [1], 3, seed=0)
    (((x, (block,)),),) = batches
    assert int(block.num_src) == int(block.num_dst) == 3
    for each in block, block.with_self_loops(), block.reversed():
        with raises(ValueError, "does not know its nodes' degrees"):
            cls()(x, each)
    with invalid("`gcn_weights` needs the whole graph's degrees"):
        tso.gcn_weights(block)
    (layer := cls()).build(x.shape)
    with invalid("A block of 3 sources and 3 destinations does not know"):
        traced(lambda x, *arrays: layer(x, arrays), x, *block)
    plain = cls(normalize=False)
    assert_equal(plain(x, block), plain(x, tso.Graph(*block.edges(), 3)))
