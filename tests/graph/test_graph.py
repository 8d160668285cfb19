"""Graph as a value. Its results are checked beside those of each op."""

import copy
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    assert_close,
    assert_equal,
    forms,
    invalid,
    normal,
    raises,
    value_and_gradients,
)

pytestmark = pytest.mark.op

SRC, DST, X, SUMS = [0, 2, 1], [1, 1, 0], [1.0, 2.0, 4.0], [2, 5]
AROUND_CHUNKS = [1023, 1024, 1025, 2048, 3073]


@pytest.mark.parametrize("reduce_op", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize(
    ("degrees", "width", "dtype"),
    [([0], 19, tf.float64), ([3000, 9, 0, 700], 19, tf.float64), (AROUND_CHUNKS, 3, tf.float32)],
)
def test_gives_the_bits_of_the_index_lists(rng, reduce_op, degrees, width, dtype):
    dst = rng.permutation(np.repeat(np.arange(len(degrees)), degrees))
    src = rng.integers(4, size=len(dst))
    x, upstream = (normal(rng, [rows, width], dtype) for rows in (8, 5))
    graph = tso.Graph(src, dst, 8, 5)
    ours, theirs = (
        tf.nest.flatten(value_and_gradients(function, [x], upstream))
        for function in (
            lambda x: graph.send_u_recv(x, reduce_op),
            lambda x: tso.send_u_recv(x, src, dst, reduce_op, 5),
        )
    )
    compare = assert_close if forms.current == "xla" else assert_equal
    compare(tf.concat(ours, 0), tf.concat(theirs, 0))


def test_is_built_in_and_passed_to_functions_and_data_sets():
    send = tf.function(lambda graph, x: graph.send_u_recv(x))
    built = tf.function(lambda src, dst: tso.Graph(src, dst, tf.size(src), num_dst=2))
    assert_equal(send(built(tf.constant(SRC), tf.constant(DST)), tf.constant(X)), SUMS)
    data = tf.data.Dataset.from_tensors((SRC, DST)).map(lambda src, dst: tso.Graph(src, dst, 3, 2))
    (graph,) = data.cache().prefetch(1)
    for same in (graph, pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)):
        assert_equal(send(same, tf.constant(X)), SUMS)
    assert send.get_concrete_function(graph, tf.TensorSpec([None, 4])).output_shapes == [2, 4]


def test_knows_its_sizes_edges_and_degrees():
    graph = tso.as_graph(list(tso.Graph(SRC, DST, 4, 2)))
    facts = (
        graph.num_src,
        graph.num_dst,
        graph.num_edges,
        *graph.edges(),
        graph.in_degrees(),
        graph.out_degrees(),
    )
    assert {each.dtype for each in facts} == {tf.int64}
    assert [each.numpy().tolist() for each in facts] == [4, 2, 3, SRC, DST, [1, 2], [1, 1, 1, 0]]
    assert_equal(graph.reversed().edges(), [DST, SRC])
    assert_equal(graph.reversed().send_u_recv([1.0, 2.0]), [2, 1, 2, 0])


@pytest.mark.native("their sizes depend on the data")
def test_can_be_made_undirected_and_given_loops():
    graph = tso.Graph([0, 0, 1, 2, 2, 1], [1, 1, 0, 2, 2, 2], 4)
    for run in (lambda function: function), tf.function:
        assert_equal(run(tso.Graph.undirected)(graph).edges(), [[0, 1, 2, 1, 2], [1, 0, 2, 2, 1]])
        looped = run(tso.Graph.with_self_loops)(graph)
        assert_equal(looped.edges(), [[0, 0, 1, 1, 0, 1, 2, 3], [1, 1, 0, 2, 0, 1, 2, 3]])
    with raises(ValueError, "`undirected` needs one set of nodes"):
        tso.Graph(SRC, DST, 3, 2).undirected()


def test_every_function_takes_one_in_place_of_its_lists():
    graph, x = tso.Graph(SRC, DST, 3), tf.constant(X)
    for given in graph, list(graph):
        assert_equal(tso.send_u_recv(x, given), [2, 5, 0])
        assert_equal(tso.graph_send_recv(x, given, "max"), [2, 4, 0])
        assert_equal(tso.send_ue_recv(x, x, given, "mul", reduce_op="min"), [8, 1, 0])
        assert_equal(tso.send_uv(x, x, given, "sub"), [-1, 2, 1])
        assert_equal(tso.edge_softmax(0 * x, given), [0.5, 0.5, 1])


def test_goes_through_a_saved_model(tmp_path):
    module = tf.Module()
    module.send = tf.function(lambda graph, x: graph.send_u_recv(x))
    graph = tso.Graph(SRC, DST, 3, 2)
    module.send(graph, tf.constant(X))
    tf.saved_model.save(module, tmp_path)
    assert_equal(tf.saved_model.load(tmp_path).send(graph, tf.constant(X)), SUMS)


@pytest.mark.native("the messages come from Python")
def test_habits_from_elsewhere_get_the_remedy():
    with raises(TypeError, "write `Graph(edge_index[0], edge_index[1], num_nodes)`"):
        tso.Graph(np.array([[0, 1], [1, 0]]), 2)

    class Network(keras.Model):
        def call(self, inputs):
            return inputs[1].send_u_recv(inputs[0])

    model, inputs = Network(), (tf.constant([[1.0], [2.0]]), tso.Graph([0, 1], [1, 0], 2))
    with raises(ValueError, "Call `predict_on_batch`"):
        model.predict(inputs, verbose=0)
    assert_equal(model.predict_on_batch(inputs), [[2], [1]])
    assert_equal(model.predict(tf.data.Dataset.from_tensors((inputs,)), verbose=0), [[2], [1]])


def test_bad_input_is_named():
    with invalid("`dst_index[0]` = 1 is not in [0, 1)"):
        tso.Graph(SRC, DST, 3, 1)
    with raises(ValueError, "`num_src` = -1 is not in"):
        tso.Graph(SRC, DST, -1)
    with raises(TypeError, "`tso.Graph.keras_input()`"):
        tso.Graph(keras.Input([], dtype="int64"), keras.Input([], dtype="int64"), 3)
    graph = tso.Graph(SRC, DST, 3)
    with invalid("the graph's `src_index` chooses among 3 nodes, but the data for them has 4 rows"):
        graph.send_u_recv(np.ones(4))
    with raises(TypeError, "or a `tso.Graph` in their place"):
        tso.layers.SendRecv()(tf.constant(X), tf.constant(SRC))


@pytest.mark.native("the portable forms do not read the groups")
@pytest.mark.parametrize(
    ("field", "values", "message"),
    [
        ("dst_starts", [1, 1, 3], "`graph.starts[0]` is out of order"),
        ("dst_starts", [0, 4, 3], "`graph.starts[1]` is out of order"),
        ("dst_starts", [0, 1, 2], "`graph.starts[2]` is out of order"),
        ("dst_neighbours", [0, 3, 0], "`graph.neighbours[1]` = 3 is not in [0, 3)"),
        ("dst_edges", [0, 0, 3], "`graph.edges[2]` = 3 is not in [0, 3)"),
    ],
)
def test_forged_fields_are_refused_or_on_a_gpu_hold_no_edges(field, values, message, device):
    graph = tso.Graph(SRC, DST, 3, 2)._replace(**{field: tf.constant(values, tf.uint32)})
    if device == "GPU":
        assert not np.any(graph.send_ue_recv(X, X))
        return
    with invalid(message):
        graph.send_ue_recv(X, X)
