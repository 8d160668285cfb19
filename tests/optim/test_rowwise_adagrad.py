import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import WIDTHS, assert_equal, invalid, raises, reloaded, to_numpy
from tf_sparse_ops.optimizers import RowwiseAdagrad

pytestmark = pytest.mark.op


def stepper(optimizer, table):
    return lambda grad: optimizer.apply([grad], [table])


def step_by_loop(var, accum, dense_grad, lr, epsilon):
    for row, grad in enumerate(dense_grad):
        accum[row] += np.mean(grad**2)
        var[row] -= lr * grad / (np.sqrt(accum[row]) + epsilon)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_matches_a_loop(rng, dtype, sparse, wrap):
    for shape in [(), (2, 3), *((width,) for width in WIDTHS[::2])]:
        expected, accum = rng.normal(size=(9, *shape)).astype(dtype), np.full(9, 0.25)
        table = keras.Variable(expected.copy(), dtype=dtype)
        optimizer, untouched = RowwiseAdagrad(0.5, 0.25, 0.125), expected[6:].copy()
        step = wrap(stepper(optimizer, table))
        for _ in range(3):
            grad = tf.IndexedSlices(
                tf.constant(rng.normal(size=(12, *shape)), dtype),
                tf.constant(rng.integers(6, size=12)),
                tf.constant([9, *shape]),
            )
            step(grad if sparse else tf.convert_to_tensor(grad))
            step_by_loop(expected, accum, to_numpy(grad), 0.5, 0.125)
        np.testing.assert_allclose(table.numpy(), expected, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(optimizer.variables[-1].numpy(), accum, rtol=1e-6)
        assert optimizer.variables[-1].dtype == "float32"
        assert_equal(table.numpy()[6:], untouched)


def test_a_scalar_is_one_row_and_a_zero_denominator_moves_nothing():
    scalar, still = keras.Variable(1.0), keras.Variable(1.0)
    RowwiseAdagrad(0.25, epsilon=0.0).apply([tf.constant(-2.0), tf.constant(0.0)], [scalar, still])
    assert (scalar.numpy(), still.numpy()) == (1.25, 1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_steps_too_small_for_a_half_type_add_up(dtype):
    tables = [keras.Variable(np.ones((64, 301)), dtype=dtype) for _ in range(2)]
    optimizer, steps = RowwiseAdagrad(2e-4, seed=3), 50
    for _ in range(steps):
        optimizer.apply([tf.ones(table.shape, dtype) for table in tables], tables)
    first, second = (1 - to_numpy(table) for table in tables)
    assert first.mean() == pytest.approx(2e-4 * np.sum(np.arange(1, steps + 1) ** -0.5), rel=0.03)
    # With one stream for all steps, the same few elements would move every time.
    assert first.max() < 0.04
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03


def test_a_seed_repeats_the_rounding():
    def trained(seed):
        table = keras.Variable(np.ones((8, 50)), dtype="bfloat16")
        RowwiseAdagrad(1e-3, seed=seed).apply([tf.ones([8, 50], "bfloat16")], [table])
        return to_numpy(table).tolist()

    assert trained(2**62 + 1) == trained(2**62 + 1) != trained(2**62)
    assert trained(None) != trained(None)


@pytest.mark.parametrize(
    "options", [{}, {"global_clipnorm": 0.1}, {"loss_scale_factor": 4.0}], ids=str
)
def test_a_bfloat16_model_fits_and_resumes_bit_for_bit(rng, tmp_path, options):
    model = keras.Sequential(
        [
            keras.Input([2], dtype="int64"),
            tso.layers.EmbeddingBag(50, 8, dtype="bfloat16"),
            keras.layers.Dense(1),
        ]
    )
    model.compile(RowwiseAdagrad(0.2, **options), "mse")
    ids, before = rng.integers(10, size=(64, 2)), to_numpy(model.weights[0])
    labels = (ids == 3).sum(axis=1)
    assert model.fit(ids, labels, 16, epochs=20, verbose=0).history["loss"][-1] < 0.1 * labels.var()
    assert_equal(to_numpy(model.weights[0])[10:], before[10:])

    loaded = reloaded(model, tmp_path)
    assert loaded.optimizer.get_config() == model.optimizer.get_config()
    for each in (model, loaded):
        each.train_on_batch(ids, 1 - labels)
    assert_equal(loaded.weights[0], to_numpy(model.weights[0]))


def test_a_learning_rate_of_zero_skips_the_step():
    table, optimizer = keras.Variable(np.ones((1, 1), np.float32)), RowwiseAdagrad(lambda: 0.0)
    optimizer.apply([tf.ones([1, 1])], [table])
    assert (table.numpy(), optimizer.variables[-1].numpy()) == (1, 0)


def test_bad_input_is_named_and_changes_nothing():
    table = keras.Variable(np.ones((3, 1), np.float32))
    with invalid("`indices[1]` = 5 is not in [0, 3)"):
        RowwiseAdagrad().apply([tf.IndexedSlices(tf.ones([2, 1]), tf.constant([0, 5]))], [table])
    with invalid("`lr` = -1 must be >= 0"):
        RowwiseAdagrad(-1.0).apply([tf.ones([3, 1])], [table])
    assert_equal(table, np.ones((3, 1)))
    with raises(ValueError, "`epsilon` = -1.0 must be >= 0"):
        RowwiseAdagrad(epsilon=-1.0)
