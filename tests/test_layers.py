import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import assert_equal, raises, run_python, to_numpy

import tf_sparse_ops as tso
from tf_sparse_ops.layers import HashedEmbeddingBag, RankAttention, SendRecv, StochasticCast


def tiny_bag(**options):
    """Ids 0 to 3 are [20, 10], [30, 20], [40, 30] and [10, 40]."""
    layer = HashedEmbeddingBag(4, 2, hash="linear", **options)
    layer.build()
    layer.set_weights([np.array([[10.0], [20], [30], [40]])])
    return layer


def int_input(*shape, **options):
    return keras.Input(shape, dtype="int64", **options)


def model_of_every_layer():
    ids, pages, ranks, neighbours = int_input(3), int_input(), int_input(), int_input()
    x = HashedEmbeddingBag(512, 8, "mean", padding_id=0, seed=3, name="table")(ids)
    x += SendRecv("max")(x, neighbours, neighbours)
    x += RankAttention(8, 2)(x, page_ids=pages, ranks=ranks)
    x = StochasticCast("bfloat16", seed=1)(x)
    return keras.Model([ids, pages, ranks, neighbours], keras.layers.Dense(1)(x))


def batch_for_every_layer(rng):
    ids = rng.integers(12, size=(32, 3))
    return [ids, np.arange(32) // 2, np.arange(32) % 2 + 1, np.arange(32)], (ids == 3).sum(axis=1)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_a_functional_model_fits_saves_and_loads(rng, tmp_path, policy):
    keras.config.set_dtype_policy(policy)
    model, (inputs, labels) = model_of_every_layer(), batch_for_every_layer(rng)
    optimizers = keras.optimizers.OptimizerMap(
        keras.optimizers.Adam(0.03), {"table/.*": tso.optimizers.Ftrl(0.5)}
    )
    model.compile(keras.optimizers.MultiOptimizer(optimizers), "mse")
    losses = model.fit(
        tf.data.Dataset.from_tensors((tuple(inputs), labels)).repeat(40),
        epochs=2,
        shuffle=False,
        verbose=0,
    ).history["loss"]
    assert losses[-1] < 0.1 * np.var(labels)

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_equal(loaded(inputs), to_numpy(model(inputs)))
    for actual, expected in zip(loaded.optimizer.variables, model.optimizer.variables, strict=True):
        assert_equal(actual, to_numpy(expected))


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.bag, self.send = HashedEmbeddingBag(64, 4, "single", padding_id=0), SendRecv()
        self.attention, self.dense = RankAttention(4, 2), keras.layers.Dense(1)

    def call(self, inputs):
        ids, pages, ranks, neighbours = inputs
        x = self.send(keras.ops.sum(self.bag(ids), axis=1), neighbours, dst_index=neighbours)
        return self.dense(self.attention(x, page_ids=pages, ranks=ranks))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_subclassed_model_loads_whole_and_still_refuses_float_ids(rng, tmp_path):
    model, (inputs, labels) = Subclassed(), batch_for_every_layer(rng)
    model.compile(tso.optimizers.Ftrl(0.1), "mse")
    model.train_on_batch(inputs, labels)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.weights) == 4
    for actual, expected in zip(
        loaded.weights + loaded.optimizer.variables,
        model.weights + model.optimizer.variables,
        strict=True,
    ):
        assert_equal(actual, to_numpy(expected))
    with raises(TypeError, 'dtype="int64"'):
        loaded([inputs[0].astype(np.float32), *inputs[1:]])


def test_importing_the_package_is_enough_to_load_and_serve(rng, tmp_path):
    model, (inputs, _) = model_of_every_layer(), batch_for_every_layer(rng)
    model.compile(tso.optimizers.LossScaleOptimizer(tso.optimizers.Ftrl()), "mse")
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "served", verbose=False)
    program = f"""
import keras, numpy as np, tensorflow as tf, tf_sparse_ops
inputs = [np.array(rows) for rows in {[rows.tolist() for rows in inputs]}]
print(keras.saving.load_model("{tmp_path}/model.keras")(inputs).numpy().tolist())
served = tf.saved_model.load("{tmp_path}/served")
print(served.serve(inputs).numpy().tolist())
"""
    for line in run_python("-c", program).stdout.split("\n", 1):
        np.testing.assert_allclose(json.loads(line), model(inputs), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "make",
    [
        lambda: HashedEmbeddingBag(9, 2, padding_id=b"none"),
        lambda: HashedEmbeddingBag(
            99, 8, "SQRTN", 2, "", "mix", 5, "ones", "l2", "non_neg", activity_regularizer="l1"
        ),
        lambda: HashedEmbeddingBag(
            np.int64(9), 2, padding_id=np.int64(-1), hash="linear", dtype="float64"
        ),
        lambda: SendRecv("Min", name="messages"),
        lambda: RankAttention(4, 2, "he_normal", "l1", "unit_norm", trainable=False),
        lambda: StochasticCast(tf.int16, seed=4),
    ],
    ids=["bytes_padding", "bag", "linear_bag", "send_recv", "rank_attention", "cast"],
)
def test_configs_round_trip(make):
    layer = make()
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    assert type(copy) is type(layer)
    assert copy.get_config() == layer.get_config()
    assert not copy.supports_jit


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: HashedEmbeddingBag(0, 2), ValueError, "`size` = 0"),
        (lambda: HashedEmbeddingBag(9, 2, block_size=0), ValueError, "`block_size` = 0"),
        (lambda: HashedEmbeddingBag(9, 2, "avg"), ValueError, "`combiner` = 'avg'"),
        (lambda: HashedEmbeddingBag(9, 2, hash="linear", seed=1), ValueError, "`seed` = 1"),
        (lambda: HashedEmbeddingBag(9, 2)(keras.Input([3])), TypeError, 'dtype="int64"'),
        (lambda: SendRecv("avg"), ValueError, "`reduce_op` = 'avg'"),
        (
            lambda: SendRecv()(keras.Input([3]), keras.Input([]), int_input()),
            TypeError,
            'dtype="int64"',
        ),
        (lambda: RankAttention(2)(keras.Input([3]), keras.Input([7])), TypeError, 'dtype="int64"'),
        (lambda: RankAttention(2)(keras.Input([3]), int_input(5)), ValueError, "`max_rank` = 3"),
        (lambda: RankAttention(2)(tf.ones([1, 3])), ValueError, "either `rank_offset`, or both"),
        (lambda: RankAttention(2)(tf.ones([1, 3]), ranks=tf.constant([1])), ValueError, "or both"),
        (
            lambda: StochasticCast("float32"),
            ValueError,
            "`target_dtype` = 'float32' is not one of 'int8'",
        ),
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


def test_mixed_precision_leaves_the_input_of_the_cast_alone(half):
    out = StochasticCast("int8", seed=0)(tf.fill([10**6], 100.3), training=True)
    assert out.numpy().mean() == pytest.approx(100.3, abs=0.003)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_the_cast_is_fresh_and_seeded_in_training_and_nearest_otherwise(wrap):
    x = tf.fill([200], 0.4)
    layer, twin = (wrap(StochasticCast("int8", seed=5)) for _ in range(2))
    first, second = layer(x, training=True), layer(x, training=True)
    assert np.any(first != second)
    assert_equal([twin(x, training=True), twin(x, training=True)], [first, second])
    assert_equal(layer(x), np.zeros(200))
    assert StochasticCast("int8")(keras.Input([3])).dtype == "int8"


def test_send_recv_takes_out_size_as_a_number_or_a_tensor():
    x, index = keras.Input([2]), int_input()
    assert SendRecv()(x, index, index, out_size=5).shape == (5, 2)
    model = keras.Model(
        [x, index], SendRecv()(x, index, index * 2, out_size=keras.ops.max(index) * 2 + 1)
    )
    assert_equal(model([np.ones((2, 2)), np.arange(2)]), [[1, 1], [0, 0], [1, 1]])


def test_rank_attention_builds_the_table_that_it_could_be_given(rng):
    layer, x = RankAttention(5, kernel_regularizer="l2"), rng.normal(size=(4, 3)).astype(np.float32)
    pages, ranks = np.array([8, 9, 8, 8]), np.array([3, 1, 1, 4])
    table = tso.make_rank_offset(pages, ranks, 3)
    assert_equal(layer(x, page_ids=pages, ranks=ranks), tso.rank_attention(x, table, layer.kernel))
    assert_equal(layer(x, table), tso.rank_attention(x, table, layer.kernel))
    assert layer.kernel.shape == (27, 5)
    assert len(layer.losses) == 1


def test_output_shapes_can_be_asked_for():
    assert HashedEmbeddingBag(9, 2).compute_output_shape((4, 5, 6)) == (4, 5, 2)
    assert HashedEmbeddingBag(9, 2, "single").compute_output_shape((4, 5)) == (4, 5, 2)
    assert HashedEmbeddingBag(9, 2).compute_output_shape((9,), (4,)) == (4, 2)
    assert SendRecv().compute_output_shape((4, 5)) == (None, 5)
    assert RankAttention(7).compute_output_shape((4, 5)) == (4, 7)
    assert StochasticCast("int8").compute_output_shape((4, 5)) == (4, 5)


def test_the_cast_takes_ragged_input_and_training_as_a_tensor():
    layer, x = tf.function(StochasticCast("int8", seed=1)), tf.ragged.constant([[0.4] * 99, []])
    assert layer(x, training=tf.constant(False)).to_list() == [[0] * 99, []]
    assert set(layer(x, training=tf.constant(True)).values.numpy()) == {0, 1}


def test_a_symbolic_output_is_ragged_where_the_real_one_is():
    ids = int_input(None, ragged=True)
    assert tiny_bag(combiner="single")(ids).ragged
    assert not tiny_bag()(ids).ragged
