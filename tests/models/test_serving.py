"""`export_portable`, and what a process that never imports the package makes of it."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, invalid, raises, reloaded, to_numpy
from tests.support.processes import run_python
from tf_sparse_ops import layers

REQUESTS = """
import tensorflow as tf

features = {
    "user": tf.constant([7, -2**63, 0], tf.int64),
    "city": tf.constant([["oslo", ""], ["lima", "oslo"], ["", ""]]),
    "tags": tf.ragged.constant([["new", "red"], [], ["new"]]),
    "seen": tf.SparseTensor([[2, 1], [0, 0], [2, 0]], tf.constant([5, 7, 0], tf.int64), [3, 2]),
}
nodes = tf.eye(3), tf.constant([0, 1, 2, 2]), tf.constant([1, 2, 2, 0])
"""
SERVER = """
import json, sys
clicks, graph = (tf.saved_model.load(f"{sys.argv[1]}/{name}") for name in ("clicks", "graph"))
tags, seen = features["tags"], features["seen"]
by_name = clicks.signatures["serving_default"](
    user=features["user"], city=features["city"], tags_values=tags.values,
    tags_row_splits=tags.row_splits, seen_indices=seen.indices, seen_values=seen.values,
    seen_dense_shape=seen.dense_shape,
)
compiled = tf.function(graph.serve, jit_compile=True)
outputs = clicks.serve(features), by_name["output_0"], graph.serve(*nodes), compiled(*nodes)
assert "tf_sparse_ops" not in sys.modules
print(json.dumps([output.numpy().tolist() for output in outputs]))
"""


@pytest.fixture
def requests():
    exec(REQUESTS, scope := {})
    return scope["features"], scope["nodes"]


def click_model():
    inputs = {
        "user": keras.Input([], dtype="int64", name="user"),
        "city": keras.Input([2], dtype="string", name="city"),
        "tags": keras.Input([None], dtype="string", ragged=True, name="tags"),
        "seen": keras.Input([2], dtype="int64", sparse=True, name="seen"),
    }
    rows = keras.layers.IntegerLookup(vocabulary=[7, 0])(inputs["user"])
    vectors = [
        keras.layers.Flatten()(layers.HashedFields(99, 4, "mean", padding_id="")(inputs)),
        layers.HashedEmbeddingBag(99, 4, "max", num_shards=2)(inputs["tags"]),
        layers.EmbeddingBag(3, 4, "single")(rows),
    ]
    x = layers.StochasticCast("float16")(keras.ops.concatenate(vectors, axis=1))
    return keras.Model(inputs, keras.layers.Dense(1)(x))


class GraphModel(keras.Model):
    def __init__(self):
        super().__init__()
        self.convolutions = [layers.GCNConv(4), layers.SAGEConv(4, "max"), layers.GATConv(2, 2)]
        self.attention = layers.RankAttention(2)

    def call(self, x, src, dst):
        graph, ranks = tso.Graph(src, dst, tf.shape(x)[0]), tf.range(tf.shape(x)[0]) + 1
        for convolution in self.convolutions:
            x = convolution(x, graph)
        return self.attention(x, page_ids=0 * ranks, ranks=ranks)


@pytest.mark.slow
@pytest.mark.claim
def test_trained_models_serve_in_a_process_without_the_package(tmp_path, requests):
    (features, nodes), clicks, graph = requests, click_model(), GraphModel()
    untrained = clicks(features)
    clicks.compile(tso.optimizers.RowwiseAdagrad(0.1), "mse")
    data = tf.data.Dataset.from_tensors((features, [1.0, -1.0, 0.0])).repeat(5)
    clicks.fit(data, shuffle=False, verbose=0)
    assert np.abs(clicks(features) - untrained).max() > 0.1
    expected = [clicks(features)] * 2 + [graph(*nodes)] * 2

    tso.export_portable(clicks, tmp_path / "clicks")
    index = tf.TensorSpec([None], tf.int32)
    tso.export_portable(graph, tmp_path / "graph", [tf.TensorSpec([None, 3]), index, index])
    served = run_python("-P", "-c", REQUESTS + SERVER, tmp_path, PYTHONPATH="").stdout
    for actual, wanted in zip(json.loads(served), expected, strict=True):
        assert_close(tf.constant(actual), to_numpy(wanted))


def test_a_served_model_names_a_bad_id_and_has_gradients(tmp_path):
    model = keras.Sequential([keras.Input([2], dtype="int32"), layers.EmbeddingBag(3, 1, "max")])
    model.set_weights([np.array([[1.0], [3.0], [2.0]])])
    tso.export_portable(model, tmp_path)
    served = tf.saved_model.load(tmp_path)
    with tf.GradientTape() as tape:
        out = served.serve([[0, 2], [2, 1]])
    grad = tape.gradient(out, served.variables[0], tf.constant([[5.0], [7.0]]))
    assert_close(grad, [[0], [7], [5]])
    with invalid("`ids[{i}]` = {value} is not in [0, {size})] [i =] [1] [size =] [3]"):
        served.serve([[0, 3]])


@pytest.mark.parametrize(
    ("pack", "names"),
    [
        (lambda first, second: {"a": first, "b": second}, ["a", "item"]),
        (lambda first, second: [first, second], ["input_0", "item"]),
    ],
    ids=["dict", "list"],
)
@pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")
def test_unnamed_inputs_keep_their_request_names_when_reloaded(tmp_path, pack, names):
    first, second = keras.Input([1]), keras.Input([1], name="item")
    model = keras.Model(pack(first, second), keras.layers.Add()([first, second]))
    for each in model, reloaded(model, tmp_path):
        tso.export_portable(each, tmp_path / "served")
        signature = tf.saved_model.load(tmp_path / "served").signatures["serving_default"]
        assert sorted(signature.structured_input_signature[1]) == names


def test_an_input_spec_may_give_only_a_rank(tmp_path):
    table, ids = layers.HashedEmbeddingBag(9, 2), tf.constant([[1, 2, 3]], tf.int64)
    expected = to_numpy(table(ids))
    tso.export_portable(table, tmp_path, [keras.InputSpec("int64", ndim=2)])
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(ids), expected)


def test_an_op_that_would_be_left_is_refused_and_nothing_is_written(tmp_path):
    send = tf.function(lambda x: tso.send_u_recv(x, [0], [0]), [tf.TensorSpec([None, 2])])
    send(tf.ones([1, 2]))
    model = keras.Sequential([keras.Input([2]), keras.layers.Lambda(lambda x: send(x))])
    with raises(ValueError, "would still need tf_sparse_ops, for Tso>SendRecv"):
        tso.export_portable(model, tmp_path / "served")
    assert not list(tmp_path.iterdir())


def test_a_bad_signature_is_named(tmp_path):
    with raises(ValueError, "`input_signature` is needed"):
        tso.export_portable(GraphModel(), tmp_path)
    with raises(TypeError, "`input_signature` must be a list"):
        tso.export_portable(GraphModel(), tmp_path, tf.TensorSpec([3]))
    with raises(TypeError, "`input_signature` must hold specs"):
        tso.export_portable(GraphModel(), tmp_path, ["x"])
