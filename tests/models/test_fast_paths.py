"""A model trains and serves alike with the fast paths and without them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, forms, int_input, raises, to_numpy
from tf_sparse_ops import Feature, Table, layers
from tf_sparse_ops._src import fast_paths

OPS_OF_FAST_PATHS = {"Tso>StepFeatures", "Tso>Propagate", "Tso>Affine"}


@pytest.fixture(autouse=True)
def all_on_afterwards():
    yield
    fast_paths.turn_off([])


def outcome(rng, folder):
    """The ops of a step, the weights after three, and what an export answers."""
    keras.utils.set_random_seed(1)
    ids, src, dst = inputs = int_input(3), int_input(), int_input()
    features = {"one": "t", "bag": Feature("t", "mean", padding_id=0)}
    embed = layers.EmbeddingCollection(
        {"t": Table(9, 4, initializer="glorot_normal")}, features, True
    )
    x = embed({"one": ids[:, 0], "bag": ids})
    network = keras.Sequential([keras.layers.Dense(4, "tanh")])
    for layer in (
        layers.GCNConv(4),
        layers.SAGEConv(4),
        layers.GATConv(2, 4),
        layers.GINConv(network),
    ):
        x = layer(x, src, dst)
    model = keras.Model(inputs, x)
    model.compile(tso.optimizers.Adagrad(0.01), "mse")
    model.optimizer.build(model.trainable_weights)

    batch = tuple(
        map(tf.constant, (rng.integers(9, size=(40, 3)), *rng.integers(40, size=(2, 200))))
    )
    labels = tf.constant(rng.normal(size=(40, 4)), tf.float32)
    step = tf.function(model.train_step).get_concrete_function((batch, labels))
    for _ in range(3):
        step((batch, labels))
    tso.export(model, folder, kernels=False)
    served = tf.saved_model.load(folder)
    is_fused = b"SparseSegment" in (folder / "saved_model.pb").read_bytes()
    return set(forms.op_types(step.graph)), is_fused, [*model.weights, served.serve(batch)]


def test_the_results_agree_with_all_of_them_off(device, tmp_path):
    ops, is_fused, results = outcome(np.random.default_rng(0), tmp_path)
    assert is_fused
    assert ops >= OPS_OF_FAST_PATHS or device != "CPU"

    fast_paths.turn_off(["all"])
    ops, is_fused, expected = outcome(np.random.default_rng(0), tmp_path)
    assert not is_fused
    assert not ops & OPS_OF_FAST_PATHS
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(tf.convert_to_tensor(actual), to_numpy(wanted))


def test_a_name_that_is_no_fast_path_is_refused():
    with raises(ValueError, "not 'fusd_step'"):
        fast_paths.turn_off(["fusd_step"])
