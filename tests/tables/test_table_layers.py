"""EmbeddingBag and HashedFields. What they share with HashedEmbeddingBag has its own tests."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    assert_close,
    assert_config_round_trips,
    assert_equal,
    int_input,
    normal,
    raises,
    reloaded,
    to_numpy,
    traced,
)
from tf_sparse_ops.layers import EmbeddingBag, HashedEmbeddingBag, HashedFields

SEEDS = [0, -2, 2**64 - 9]


def mixed_features():
    return {
        "user": tf.constant([7, 0, -(2**63)], tf.int64),
        "tags": tf.ragged.constant([["new", "red"], [], ["new"]]),
        "history": tf.constant([[7, 0], [0, 0], [3, 3]]),
        "clicks": tf.SparseTensor([[2, 1], [0, 0], [2, 0]], [5, 7, 0], [3, 2]),
    }


def assert_is_one_bag_per_field(rng, layer, inputs, fields, wrap):
    options = {"dim": layer.output_dim, "combiner": layer.combiner, "padding_id": layer.padding_id}
    with tf.GradientTape(persistent=True) as tape:
        out = wrap(layer)(inputs)
        bags = [
            tso.hashed_embedding_bag(layer.embeddings, ids, seed=layer.seed + f, **options)
            for f, ids in enumerate(fields)
        ]
        expected = tf.reshape(tf.stack(bags, axis=1), [-1, len(fields), layer.output_dim])
    assert_equal(out, expected)
    upstream = normal(rng, out.shape, tf.float32)
    grad = tape.gradient(out, layer.embeddings, upstream)
    assert isinstance(grad, tf.IndexedSlices)
    assert_close(grad, to_numpy(tape.gradient(expected, layer.embeddings, upstream)))


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn", "max"])
@pytest.mark.parametrize("padding_id", [None, 0, "red"])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_field_f_is_a_hashed_bag_with_seed_plus_f(rng, combiner, padding_id, wrap):
    features = mixed_features()
    fields = [features["clicks"], features["history"], features["tags"], features["user"][:, None]]
    layer = HashedFields(999, 6, combiner, padding_id=padding_id, seed=SEEDS[rng.integers(3)])
    assert_is_one_bag_per_field(rng, layer, features, fields, wrap)
    assert_is_one_bag_per_field(rng, layer, fields, fields, wrap)


@pytest.mark.parametrize("combiner", ["mean", "single"])
@pytest.mark.parametrize("padding_id", [None, 1])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_matrix_has_a_field_in_each_column(rng, combiner, padding_id, seed):
    ids = rng.integers(3, size=(5, 4), dtype=np.int32)
    strings = tf.strings.as_string(ids), None if padding_id is None else str(padding_id)
    for matrix, padding in strings, (ids, padding_id):
        layer = HashedFields(999, 6, combiner, padding_id=padding, seed=seed)
        assert_is_one_bag_per_field(rng, layer, matrix, tf.split(matrix, 4, axis=1), lambda f: f)
    assert layer(ids[:0]).shape == (0, 4, 6)


def test_all_fields_take_one_kernel_call():
    graph = tf.function(HashedFields(99, 4)).get_concrete_function(mixed_features()).graph
    assert [op.type for op in graph.get_operations() if op.type.startswith("Tso>")] == [
        "Tso>ResourceHashedBag"
    ]


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_a_functional_model_fits_saves_and_loads(tmp_path, policy):
    keras.config.set_dtype_policy(policy)
    inputs = {
        "user": keras.Input([], dtype="int64", name="user"),
        "tags": keras.Input([None], dtype="string", ragged=True, name="tags"),
        "history": keras.Input([2], dtype="int32", name="history"),
        "clicks": keras.Input([2], dtype="int32", sparse=True, name="clicks"),
    }
    fields = HashedFields(999, 4, "mean", padding_id=0, seed=5)(inputs)
    recent = EmbeddingBag(8, 4, "single", padding_id=0)(inputs["history"])
    assert (fields.shape, fields.dtype) == ((None, 4, 4), recent.dtype)
    assert recent._keras_mask is not None
    x = keras.layers.Flatten()(fields) + keras.ops.tile(keras.ops.sum(recent, axis=1), [1, 4])
    model = keras.Model(inputs, keras.layers.Dense(1)(x))
    model.compile(tso.optimizers.RowwiseAdagrad(0.1), "mse")
    data = tf.data.Dataset.from_tensors((mixed_features(), [1.0, -1.0, 0.0])).repeat(200)
    assert model.fit(data, epochs=2, shuffle=False, verbose=0).history["loss"][-1] < 0.01
    assert {weight.dtype for weight in model.weights} == {"float32"}

    loaded = reloaded(model, tmp_path)
    assert_equal(loaded(mixed_features()), to_numpy(model(mixed_features())))


def test_configs_round_trip():
    assert_config_round_trips(EmbeddingBag, 9, 2, "Max", -1, "ones", "l2", "non_neg", 2)
    assert_config_round_trips(HashedFields, 99, 8, "mean", 2, "", 5, "ones")


def test_a_feature_may_have_an_unknown_rank():
    layer, features = HashedFields(99, 2), [tf.constant([1, 2]), tf.constant([[3, 4], [5, 6]])]
    expected = to_numpy(layer(features))
    assert_equal(traced(lambda *given: layer(list(given)), *features, known_rank=False), expected)


@pytest.mark.parametrize("num_shards", [1, 3])
def test_given_weights_are_the_table_and_stay_out_of_the_config(rng, tmp_path, num_shards):
    rows, ids = rng.normal(size=(500, 4)).astype(np.float32), np.arange(500)[:, None]
    for given in rows, [rows]:
        layer = EmbeddingBag(500, 4, weights=given, num_shards=num_shards)
        assert_equal(layer(ids), rows)
    assert len(str(layer.get_config())) < 1000
    keras.Sequential([int_input(1), layer]).save(tmp_path / "model.keras")
    assert_equal(keras.saving.load_model(tmp_path / "model.keras")(ids), rows)
    with raises(ValueError, "`weights` must have shape (500, 3), but has shape (500, 4)"):
        EmbeddingBag(500, 3, weights=rows)


def test_a_large_table_starts_with_the_values_that_keras_gives():
    for initializer in keras.initializers.RandomNormal(1, 2, 3), keras.initializers.Constant(0.1):
        (layer := EmbeddingBag(2**16, 16, embeddings_initializer=initializer)).build()
        assert_equal(layer.embeddings, initializer((2**16, 16)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", [EmbeddingBag, HashedEmbeddingBag])
def test_pooling_a_whole_batch_into_one_vector_is_refused(kind):
    ids, layer = np.arange(5), kind(30, 4)
    layer(ids[:, None]), layer(ids, ids[:2]), kind(30, 4, "single")(ids)
    for given in ids, int_input():
        with raises(ValueError, 'For one id in each example, pass `combiner="single"`'):
            layer(given)


def test_a_plain_table_takes_no_string_for_padding():
    with raises(TypeError, "`padding_id` must be an integer"):
        EmbeddingBag(9, 2, padding_id="0")
    with raises(TypeError, "`padding_id` must be integers, but is string"):
        tso.embedding_bag([[1.0]], [[0]], padding_id="0")


def test_output_shapes_can_be_asked_for():
    layer = HashedFields(9, 2)
    for shapes in ((4, 3), [(4,), (4, None), (4, 2)], {"a": (4,), "b": (4,), "c": (4, 9)}):
        assert layer.compute_output_shape(shapes) == (4, 3, 2)


@pytest.mark.parametrize(
    ("combiner", "ids", "error", "message"),
    [
        ("sum", np.ones(3, int), ValueError, "`ids` must have shape [B, F]"),
        ("sum", tf.ragged.constant([[1], []]), TypeError, "put them in a list or dict"),
        ("sum", {"age": np.ones(3)}, TypeError, "`ids['age']` must be integers"),
        ("sum", [np.ones((3, 1, 1), int)], ValueError, "`ids[0]` must have rank 2"),
        (
            "sum",
            [np.ones(2, int), np.ones(4, int)],
            tf.errors.InvalidArgumentError,
            "`ids[1]` must have as many rows",
        ),
        (
            "single",
            [np.ones((2, 2), int)],
            tf.errors.InvalidArgumentError,
            "exactly one id in each bag of `ids[0]`",
        ),
    ],
)
def test_bad_features_are_named(combiner, ids, error, message):
    with raises(error, message):
        HashedFields(9, 2, combiner)(ids)
