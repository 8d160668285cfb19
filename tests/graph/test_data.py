"""The data sets of graphs, alone and in `fit`, `evaluate` and `predict`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, assert_equal, int_input, invalid, raises, reloaded, to_numpy
from tf_sparse_ops import layers


def small_graphs(rng, node_labels=False):
    for number, (nodes, edges) in enumerate([(3, 4), (1, 0), (0, 0), (5, 9), (2, 1)]):
        x, features = rng.normal(size=(nodes, 2)), rng.normal(size=(edges, 3))
        yield (
            (x, *rng.integers(nodes or 1, size=(2, edges)), features),
            x[:, 0] if node_labels else number,
        )


def as_data_set(graphs):
    def spec(array):
        return tf.TensorSpec(
            [None, *np.shape(array)[1:]][: np.ndim(array)], np.asarray(array).dtype
        )

    return tf.data.Dataset.from_generator(
        lambda: graphs, output_signature=tf.nest.map_structure(spec, graphs[0])
    )


@pytest.mark.parametrize("node_labels", [False, True])
@pytest.mark.parametrize("convert", [list, as_data_set])
def test_a_batch_holds_its_graphs_side_by_side(rng, convert, node_labels):
    graphs = list(small_graphs(rng, node_labels))
    batches = tso.data.batch_graphs(convert(graphs), 4, node_labels=node_labels)
    for ((sizes, x, graph, features), labels), own in zip(
        batches, (graphs[:4], graphs[4:]), strict=True
    ):
        xs, srcs, dsts, all_features = zip(*(parts for parts, _ in own), strict=True)
        firsts = np.cumsum([0, *map(len, xs)])
        assert_equal(sizes, np.diff(firsts))
        assert_equal(x, np.concatenate(xs))
        assert_equal(
            graph.edges(),
            [np.concatenate(list(map(np.add, ends, firsts))) for ends in (srcs, dsts)],
        )
        assert_equal(features, np.concatenate(all_features))
        assert_equal(labels, np.hstack([label for _, label in own]))


def test_graphs_of_one_size_may_come_as_slices():
    parts = tf.ones([3, 2, 1]), tf.zeros([3, 1], tf.int32), tf.ones([3, 1], tf.int32)
    ((_, _, graph), _), _ = tso.data.batch_graphs(
        tf.data.Dataset.from_tensor_slices((parts, tf.ones(3))), 2
    )
    assert_equal(graph.edges(), [[0, 2], [1, 3]])


def test_each_graph_counts_alike_in_evaluate():
    graphs = [((np.zeros((nodes, 1)), [], []), label) for nodes, label in [(1, 0.0), (9, 1.0)]]
    inputs = sizes, x, graph = int_input(), keras.Input([1]), tso.Graph.keras_input()
    model = keras.Model(inputs, layers.GraphPool()(x + layers.SendRecv()(x, graph), sizes))
    model.compile("sgd", "mse")
    assert model.evaluate(tso.data.batch_graphs(graphs, 1), verbose=0) == 0.5
    unlabelled = tso.data.batch_graphs([(parts, None) for parts, _ in graphs], 1)
    assert model.predict(unlabelled, verbose=0).shape == (2, 1)


@pytest.mark.parametrize("convert", [list, as_data_set])
@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (([0, 1], [1, 2]), "`dst[1]` = 2 is not in [0, 2), in graph 1"),
        (([-1], [0]), "`src[0]` = -1 is not in [0, 2), in graph 1"),
        (([0, 1], [1]), "`dst` has 1 rows in graph 1, which has 2 edges"),
    ],
)
def test_an_index_outside_its_own_graph_is_an_error(convert, parts, message):
    graphs = [
        ((np.ones((2, 1)), *map(np.array, each)), 0) for each in (([0], [1]), parts, ([0], [1]))
    ]
    with invalid(message):
        list(tso.data.batch_graphs(convert(graphs), 3))


def epochs_of(data, part):
    return [np.concatenate([part(*batch) for batch in data]).tolist() for _ in range(2)]


def test_epochs_differ_and_a_seed_repeats_them(rng):
    graphs = [((np.ones((1, 1)), [], []), number) for number in range(20)]
    graph, numbers = tso.Graph(*rng.integers(20, size=(2, 400)), 20), np.arange(20)

    def sampled(shuffle):
        return tso.data.sample_batches(
            graph, numbers, numbers, numbers, [2], 6, shuffle=shuffle, seed=3
        )

    for make in (
        lambda: tso.data.batch_graphs(graphs, 6, shuffle=True, seed=3),
        lambda: sampled(True),
    ):
        first, second = orders = epochs_of(make(), lambda _, labels: labels)
        assert first != second
        assert sorted(first) == sorted(second) == list(range(20))
        assert epochs_of(make(), lambda _, labels: labels) == orders
        assert len(make()) == 4
    first, second = samples = epochs_of(sampled(False), lambda inputs, _: inputs[0])
    assert first != second
    assert epochs_of(sampled(False), lambda inputs, _: inputs[0]) == samples


@keras.saving.register_keras_serializable("tests")
class TwoHops(keras.Model):
    traces = 0

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.convolutions = [layers.SAGEConv(4, activation="tanh"), layers.GATConv(1)]

    def call(self, inputs):
        TwoHops.traces += 1
        x, blocks = inputs
        for convolution, block in zip(self.convolutions, blocks, strict=True):
            x = convolution(x, block)
        return x


@pytest.mark.parametrize("sparse", [False, True])
def test_one_model_trains_on_samples_and_predicts_on_the_whole_graph(rng, tmp_path, sparse):
    graph, seeds = tso.Graph(*rng.integers(40, size=(2, 120)), 40), rng.permutation(40)[:25]
    x = tf.constant(rng.normal(size=(40, 3)) * (rng.random((40, 3)) < 0.7), tf.float32)
    x, labels, model = tf.sparse.from_dense(x) if sparse else x, rng.normal(size=40), TwoHops()
    model.compile("adam", "mse")
    data = tso.data.sample_batches(graph, x, labels, seeds, [2, 2], 8, shuffle=True)
    model.fit(data, shuffle=False, verbose=0)
    traces = TwoHops.traces
    model.fit(data, epochs=2, shuffle=False, verbose=0)
    assert TwoHops.traces == traces
    whole = to_numpy(model((x, (graph, graph))))
    in_full = tso.data.sample_batches(graph, x, None, seeds, [-1, -1], 8)
    assert_close(tf.constant(model.predict(in_full, verbose=0)), whole[seeds])
    assert_equal(reloaded(model, tmp_path)((x, (graph, graph))), whole)


def test_bad_input_is_named_at_once():
    ring = tso.Graph([0, 1], [1, 0], 2)
    with raises(ValueError, "`labels` must have a row for each of the 2 nodes"):
        tso.data.sample_batches(ring, np.ones((2, 1)), [1], [0], [1], 1)
    with invalid("`seeds[0]` = 2 is not in [0, 2)"):
        tso.data.sample_batches(ring, np.ones((2, 1)), [1, 1], [2], [1], 1)
    with raises(TypeError, "`graphs[0]` must be `((x, src, dst), label)`"):
        tso.data.batch_graphs([(np.ones((2, 1)), [0], [1], 0)], 1)
    with raises(ValueError, "`x` has shape (1, 3) in graph 1, but (1, 2) in graph 0"):
        tso.data.batch_graphs([((np.ones((1, width)), [], []), 0) for width in (2, 3)], 1)


@pytest.mark.parametrize("convert", [list, as_data_set])
def test_labels_of_different_lengths_are_not_padded(convert):
    parts = np.ones((2, 1)), np.array([0]), np.array([1])
    ((_, labels),) = tso.data.batch_graphs(convert([(parts, np.arange(2.0))] * 2), 2)
    assert_equal(labels, [[0, 1], [0, 1]])
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=r"`label` .*shape"):
        list(tso.data.batch_graphs(convert([(parts, np.ones(2)), (parts, np.ones(3))]), 2))


@pytest.mark.parametrize("empty", [[], np.zeros(0), np.zeros((0, 0))], ids=repr)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_graph_with_no_edges_needs_no_width_for_their_features(empty, batch_size):
    lone = (np.ones((1, 2)), [], [], empty), 0
    pair = (np.ones((2, 2)), [0], [1], np.ones((1, 3), np.float32)), 1
    batches = tso.data.batch_graphs([lone, pair, lone], batch_size)
    features = [inputs[3] for inputs, _ in batches]
    assert {each.dtype for each in features} == {tf.float32}
    assert_equal(tf.concat(features, axis=0), [[1, 1, 1]])

    with_width = (np.ones((1, 2)), [], [], np.zeros((0, 3), np.float32)), 1
    batches = tso.data.batch_graphs([lone, with_width, lone], batch_size)
    assert {tuple(inputs[3].shape) for inputs, _ in batches} == {(0, 3)}
