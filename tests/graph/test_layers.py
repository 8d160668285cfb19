"""The graph layers, and the convolutions against dense matrices. PyG is in test_pyg.py."""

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
    raises,
    reloaded,
    taped,
    to_numpy,
    traced,
)
from tf_sparse_ops.layers import (
    EdgeSoftmax,
    GATConv,
    GCNConv,
    SAGEConv,
    SendRecv,
    SendUERecv,
    SendUV,
)

# With a repeated edge, a node with two loops, one that only sends, and an isolated one.
SRC, DST, NODES = np.array([0, 0, 1, 2, 2, 3, 1, 4]), np.array([1, 1, 2, 2, 2, 0, 0, 3]), 6
CONVOLUTIONS = {
    "gcn": lambda **options: GCNConv(4, **options),
    "sage": lambda **options: SAGEConv(4, "max", **options),
    "gat": lambda **options: GATConv(2, heads=2, dropout=0.1, **options),
}


def adjacency(weights=1.0):
    matrix = np.zeros((NODES, NODES))
    np.add.at(matrix, (DST, SRC), weights)
    return matrix


def run(layer, x, **options):
    """The output, the same from lists and from a Graph, and the layer's weights."""
    out = layer(x, SRC, DST, **options)
    assert_equal(layer(x, tso.Graph(SRC, DST, NODES), **options), out)
    return out, *(to_numpy(weight) for weight in layer.weights)


def in_float64(cls, *args, **options):
    return cls(*args, dtype="float64", bias_initializer="random_normal", **options)


@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_gcn_is_a_normalised_adjacency_product(rng, loops, weighted):
    x, weights = rng.normal(size=(NODES, 3)), rng.uniform(1, 2, 8) if weighted else None
    out, kernel, bias = run(in_float64(GCNConv, 4, add_self_loops=loops), x, edge_weight=weights)
    matrix = adjacency(weights if weighted else 1)
    if loops:
        np.fill_diagonal(matrix, [1, 1, weights[4] if weighted else 1, 1, 1, 1])
    scale = np.array([degree**-0.5 if degree else 0 for degree in matrix.sum(axis=1)])
    assert_close(out, scale[:, None] * matrix * scale @ x @ kernel + bias)


@pytest.mark.parametrize("aggregator", ["sum", "mean", "max"])
@pytest.mark.parametrize("units", [2, 5])
def test_sage_adds_the_root_to_the_neighbours(rng, aggregator, units):
    x = rng.normal(size=(NODES, 3))
    out, kernel, root_kernel, bias = run(in_float64(SAGEConv, units, aggregator, "tanh"), x)
    gathered = [x[SRC[node == DST]] if node in DST else np.zeros((1, 3)) for node in range(NODES)]
    aggregated = np.stack([getattr(np, aggregator)(rows, axis=0) for rows in gathered])
    assert_close(out, np.tanh(aggregated @ kernel + x @ root_kernel + bias))


@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("concat", [True, False])
def test_gat_is_masked_dense_attention(rng, loops, concat):
    x, matrix = rng.normal(size=(NODES, 3)), adjacency()
    out, kernel, at_src, at_dst, bias = run(
        in_float64(GATConv, 4, 2, concat, add_self_loops=loops), x
    )
    assert not np.array_equal(at_src, at_dst)
    if loops:
        np.fill_diagonal(matrix, 1)
    heads = []
    for values, a, b in zip(np.split(x @ kernel, 2, axis=1), at_src, at_dst, strict=True):
        scores = values @ a + (values @ b)[:, None]
        shares = matrix * np.exp(np.maximum(scores, 0.2 * scores))
        heads.append(shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300) @ values)
    assert_close(out, (np.hstack(heads) if concat else np.mean(heads, axis=0)) + bias)


@pytest.mark.parametrize("aggregator", ["sum", "mean", "max"])
def test_sage_on_a_pair_takes_neighbours_from_one_and_roots_from_the_other(rng, aggregator):
    x_src, x_dst = rng.normal(size=(NODES, 3)), rng.normal(size=(NODES, 5))
    out, kernel, root_kernel, bias = run(in_float64(SAGEConv, 4, aggregator), (x_src, x_dst))
    aggregated, _ = reference.send_recv(x_src, SRC, DST, aggregator, x_src)
    assert_close(out, aggregated @ kernel + x_dst @ root_kernel + bias)


def test_gat_on_a_pair_has_a_kernel_for_each_and_adds_no_loops(rng):
    x_src, x_dst = rng.normal(size=(NODES, 3)), rng.normal(size=(NODES, 5))
    out, kernel, dst_kernel, (a,), (b,), bias = run(in_float64(GATConv, 4), (x_src, x_dst))
    scores = x_src @ kernel @ a + (x_dst @ dst_kernel @ b)[:, None]
    shares = adjacency() * np.exp(np.maximum(scores, 0.2 * scores))
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    assert_close(out, shares @ x_src @ kernel + bias)


def test_sage_shares_the_gradient_of_a_max_among_ties():
    layer, x = SAGEConv(1, "max", kernel_initializer="ones"), tf.constant([[2.0], [2.0], [0.0]])
    _, (grad,) = taped(lambda x: layer(x, np.array([0, 1]), np.array([2, 2]))[2], [x])
    assert_equal(grad, [[0.5], [0.5], [1]])


def test_attention_dropout_is_fresh_and_unbiased():
    layer = GATConv(1, heads=4000, dropout=0.25, kernel_initializer="ones")
    first, second = (layer(tf.ones([NODES, 1]), SRC, DST, training=True).numpy() for _ in range(2))
    np.testing.assert_allclose(first.mean(axis=1), 1, atol=0.04)
    assert (first[5] == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert (first != second).any()


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_second_derivatives(rng, name):
    layer, inputs = CONVOLUTIONS[name](dtype="float64"), [rng.normal(size=(NODES, 3))]
    assert_derivatives_match_differences(lambda x: layer(x, SRC, DST), inputs, rng)
    if name == "gcn":
        inputs.append(rng.uniform(1, 2, 8))
        assert_derivatives_match_differences(
            lambda x, w: layer(x, SRC, DST, edge_weight=w), inputs, rng
        )


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_no_edges_and_no_nodes(name):
    none = np.zeros(0, np.int64)
    for nodes in (0, 2):
        out = CONVOLUTIONS[name]()(tf.ones([nodes, 3]), none, none)
        assert out.shape == (nodes, 4)
        assert np.isfinite(out).all()


def every_layer(x, *edges):
    for make in CONVOLUTIONS.values():
        x = make(activation="tanh", kernel_regularizer=keras.regularizers.L2(1e-5))(x, *edges)
    shares = EdgeSoftmax()(SendUV("dot")(x, x, *edges), edges[-1])
    x = x + SendUERecv("mul", "sum")(x, shares, *edges) + SendRecv("max", ties="split")(x, *edges)
    return SAGEConv(1)((x, x), *edges)


@pytest.mark.parametrize(
    ("policy", "grouped"), [("float32", True), ("mixed_float16", False), ("mixed_bfloat16", True)]
)
def test_a_functional_model_fits_saves_and_loads(rng, tmp_path, policy, grouped):
    keras.config.set_dtype_policy(policy)
    x, features = keras.Input([NODES]), np.eye(NODES, dtype=np.float32)
    symbols = (
        [tso.Graph.keras_input()] if grouped else [keras.Input([], dtype="int64") for _ in "sd"]
    )
    # Keras refuses arrays beside tensors.
    graph = tso.Graph(SRC, DST, NODES)
    inputs = (tf.constant(features), graph) if grouped else (features, SRC, DST)
    model = keras.Model((x, *symbols), every_layer(x, *symbols))
    assert (model.output.shape, model.output.dtype) == ((None, 1), policy.removeprefix("mixed_"))
    model.compile(keras.optimizers.Adam(0.02), "mse")
    labels = rng.normal(size=NODES)
    data = tf.data.Dataset.from_tensors((inputs, labels))
    model.fit(data.repeat(300), shuffle=False, verbose=0)
    assert model.evaluate(data, verbose=0) < 0.1 * labels.var()
    assert {weight.dtype for weight in model.weights} == {"float32"}

    loaded = reloaded(model, tmp_path)
    assert_equal(loaded(inputs), to_numpy(model(inputs)))
    assert loaded.predict(data, verbose=0).shape == (NODES, 1)


@keras.saving.register_keras_serializable("tests")
class TwoConvolutions(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.first, self.second = GCNConv(4), GATConv(1)

    def call(self, inputs):
        x, graph = inputs
        return self.second(self.first(x, graph), graph)


def test_a_subclassed_model_takes_a_graph(rng, tmp_path):
    model, inputs = TwoConvolutions(), (tf.eye(NODES), tso.Graph(SRC, DST, NODES))
    model.compile("adam", "mse")
    model.fit(
        tf.data.Dataset.from_tensors((inputs, rng.normal(size=NODES))), shuffle=False, verbose=0
    )
    assert_equal(reloaded(model, tmp_path)(inputs), model(inputs))


def test_configs_round_trip():
    assert_config_round_trips(GCNConv, 3, "relu", False, False, kernel_constraint="non_neg")
    assert_config_round_trips(SAGEConv, 3, "Sum", "elu", bias_regularizer="l1")
    every_argument = 3, 2, False, 0.5, "elu", False, False, 7
    assert_config_round_trips(GATConv, *every_argument, kernel_initializer="ones")
    assert_config_round_trips(SendRecv, "Min", ties="split", name="messages")
    assert_config_round_trips(SendUERecv, "div", "min", ties="split")
    assert_config_round_trips(SendUV, "dot")


@pytest.mark.newest_keras("it takes a product with a number to be sparse")
def test_send_recv_takes_out_size_as_a_number_or_a_tensor():
    x, index = keras.Input([2]), int_input()
    assert SendRecv()(x, index, index, out_size=5).shape == (5, 2)
    model = keras.Model(
        [x, index], SendRecv()(x, index, index * 2, out_size=keras.ops.max(index) * 2 + 1)
    )
    assert_equal(model([np.ones((2, 2)), np.arange(2)]), [[1, 1], [0, 0], [1, 1]])
    assert SendRecv().compute_output_shape((4, 5)) == (None, 5)


def test_bad_input_is_named():
    x = tf.ones([NODES, 3])
    with raises(ValueError, "`reduce_op` = 'avg'"):
        SendRecv("avg")
    with raises(TypeError, 'dtype="int64"'):
        SendRecv()(keras.Input([3]), keras.Input([]), int_input())
    with raises(ValueError, "`x` cannot be a pair"):
        GCNConv(2)((x, x), SRC, DST)
    with raises(ValueError, "`x` must have shape [nodes, F]"):
        SAGEConv(2)(x[None, None], SRC, DST)
    with raises(ValueError, "`edge_weight` must have shape (8,)"):
        GCNConv(2)(x, SRC, DST, edge_weight=tf.ones([3]))
    with raises(ValueError, "`dropout` = 1 is not in [0, 1)"):
        GATConv(2, dropout=1)
    for make in CONVOLUTIONS.values():
        for loop in (NODES, -1):
            with raises(
                tf.errors.InvalidArgumentError, f"`src_index[1]` = {loop} is not in [0, 6)"
            ):
                make()(x, np.array([0, loop]), np.array([0, loop]))


@pytest.mark.parametrize("cls", [GCNConv, SAGEConv, GATConv])
def test_a_built_convolution_takes_features_of_unknown_rank(rng, cls):
    layer, x = cls(2), tf.constant(rng.normal(size=(NODES, 3)), tf.float32)
    expected = to_numpy(layer(x, SRC, DST))
    assert_close(traced(lambda x: layer(x, SRC, DST), x, known_rank=False), expected)


def test_a_hub_does_not_overflow_float16_before_the_product():
    leaves = 20_000
    layer = GCNConv(4, kernel_initializer=keras.initializers.Constant(0.01), dtype="mixed_float16")
    star = tso.Graph(np.arange(1, leaves + 1), np.zeros(leaves, np.int64), leaves + 1)
    hub = layer(tf.fill([leaves + 1, 2], 1000.0), star)[0]
    np.testing.assert_allclose(hub, 20 * leaves / np.sqrt(leaves + 1), rtol=2e-3)
