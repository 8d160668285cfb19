import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_config_round_trips, assert_equal, int_input, raises
from tf_sparse_ops.layers import HashedEmbeddingBag


def tiny_bag(**options):
    """Ids 0 to 3 are [20, 10], [30, 20], [40, 30] and [10, 40]."""
    layer = HashedEmbeddingBag(4, 2, hash="linear", **options)
    layer.build()
    layer.set_weights([np.array([[10.0], [20], [30], [40]])])
    return layer


@pytest.mark.parametrize(
    ("output_dim", "block"), [(1, 1), (3, 1), (4, 2), (15, 4), (16, 8), (32, 16), (500, 16)]
)
def test_the_pool_is_whole_blocks_of_the_default_size(output_dim, block):
    layer = HashedEmbeddingBag(1001, output_dim)
    layer(np.array([[1]]))
    assert layer.get_config()["block_size"] == block
    assert layer.embeddings.shape == (-(-1001 // block), block)
    assert 0.04 < np.abs(layer.embeddings).max() <= 0.05
    assert HashedEmbeddingBag(1001, output_dim, hash="linear").block_size == 1


@pytest.mark.parametrize(
    ("symbolic", "actual"),
    [
        (lambda: [int_input(None)], lambda ids: [ids.to_tensor()]),
        (lambda: [int_input(None, ragged=True)], lambda ids: [ids]),
        (lambda: [int_input(None, sparse=True)], lambda ids: [ids.to_sparse()]),
        (
            lambda: [int_input(), int_input(), keras.Input([])],
            lambda ids: [ids.values, ids.row_starts(), tf.ones(3)],
        ),
    ],
    ids=["dense", "ragged", "sparse", "offsets"],
)
def test_a_functional_model_takes_bags_in_every_form(tmp_path, symbolic, actual):
    inputs = symbolic()
    output = tiny_bag(combiner="mean", padding_id=0)(*inputs)
    assert output.shape == (None, 2)
    keras.Model(inputs, output).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert_equal(model(actual(tf.ragged.constant([[1, 2], [3]], tf.int64))), [[35, 25], [10, 40]])


@pytest.mark.parametrize(
    ("dtype", "padding", "ids"), [("int32", 7, [[1, 2, 7]]), ("string", "", [["a", "b", ""]])]
)
def test_single_passes_on_a_mask(tmp_path, dtype, padding, ids):
    inputs = keras.Input([None], dtype=dtype)
    vectors = HashedEmbeddingBag(64, 4, "single", padding_id=padding)(inputs)
    outputs = [keras.layers.GlobalAveragePooling1D()(vectors), keras.layers.GRU(2)(vectors)]
    keras.Model(inputs, outputs).save(tmp_path / "model.keras")
    model, ids = keras.saving.load_model(tmp_path / "model.keras"), tf.constant(ids)
    for padded, short in zip(model.predict_on_batch(ids), model(ids[:, :2]), strict=True):
        np.testing.assert_allclose(padded, short, rtol=1e-5, atol=1e-8)


def test_only_single_with_padding_makes_a_mask():
    ragged = tf.ragged.constant([[1, 0], [2]])
    layer = tiny_bag(combiner="single", padding_id=0)
    assert layer(ragged)._keras_mask.to_list() == [[True, False], [True]]
    assert_equal(layer(ragged.to_sparse())._keras_mask, [[1, 0], [1, 0]])
    for other in (tiny_bag(padding_id=0), tiny_bag(combiner="single")):
        assert getattr(other(ragged.to_tensor()), "_keras_mask", None) is None


def test_mixed_precision_casts_the_output_and_not_the_table(half):
    layer = tiny_bag()
    with tf.GradientTape() as tape:
        out = layer(np.array([[0, 1]]))
    grad = tape.gradient(out, layer.embeddings)
    assert (out.dtype.name, layer.embeddings.dtype, grad.dtype.name) == (half, "float32", "float32")
    assert isinstance(grad, tf.IndexedSlices)
    graph = tf.function(layer).get_concrete_function(tf.TensorSpec([1, 2], tf.int64)).graph
    assert "ReadVariableOp" not in {op.type for op in graph.get_operations()}


def test_mixed_precision_leaves_per_id_weights_alone(half):
    out = tiny_bag(combiner="mean")(np.array([[0, 1]]), per_id_weights=tf.constant([[7e4, 7e4]]))
    assert_equal(out, [[25, 15]])


def test_a_symbolic_output_is_ragged_where_the_real_one_is():
    ids = int_input(None, ragged=True)
    assert tiny_bag(combiner="single")(ids).ragged
    assert not tiny_bag()(ids).ragged


def test_output_shapes_can_be_asked_for():
    assert HashedEmbeddingBag(9, 2).compute_output_shape((4, 5, 6)) == (4, 5, 2)
    assert HashedEmbeddingBag(9, 2, "single").compute_output_shape((4, 5)) == (4, 5, 2)
    assert HashedEmbeddingBag(9, 2).compute_output_shape((9,), (4,)) == (4, 2)


def test_configs_round_trip():
    every_argument = 99, 8, "SQRTN", 2, "", "mix", 5, "ones", "l2", "non_neg", 3
    assert_config_round_trips(HashedEmbeddingBag, *every_argument, activity_regularizer="l1")
    assert_config_round_trips(HashedEmbeddingBag, 9, 2, padding_id=b"none")
    options = {"padding_id": np.int64(-1), "hash": "linear", "dtype": "float64"}
    assert_config_round_trips(HashedEmbeddingBag, np.int64(9), 2, **options)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: HashedEmbeddingBag(0, 2), ValueError, "`size` = 0"),
        (lambda: HashedEmbeddingBag(9, 2, block_size=0), ValueError, "`block_size` = 0"),
        (lambda: HashedEmbeddingBag(9, 2, "avg"), ValueError, "`combiner` = 'avg'"),
        (lambda: HashedEmbeddingBag(9, 2, hash="linear", seed=1), ValueError, "`seed` = 1"),
        (lambda: HashedEmbeddingBag(9, 2)(keras.Input([3])), TypeError, 'dtype="int64"'),
        (
            lambda: keras.Sequential([tiny_bag()])(np.array([[1]])),
            TypeError,
            "a `Sequential` has to start with one",
        ),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with raises(error, message):
        make()
