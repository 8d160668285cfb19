import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.optim import reference
from tests.support import WIDTHS, assert_equal, raises, recorded_cases, traced

pytestmark = pytest.mark.op


def ones(shape=(3, 3, 3), dtype=tf.float32):
    return [tf.Variable(tf.ones(shape, dtype)) for _ in range(3)]


def step_one_element(var, accum, linear, grad, **settings):
    state = [tf.Variable([float(value)]) for value in (var, accum, linear)]
    tso.sparse_apply_ftrl(*state, [float(grad)], [0], **settings)
    return [slot.numpy()[0] for slot in state]


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
@pytest.mark.parametrize(
    ("indices", "rows"),
    [
        ([0, 1, 2], [0.291479] * 3),
        ([0, 2], [0.291479, 1, 0.291479]),
        ([2, 2, 1], [1, 0.291479, 0.551445]),
        ([], [1, 1, 1]),
    ],
)
def test_worked_examples(dtype, indices, rows):
    state = ones(dtype=dtype)
    tso.sparse_apply_ftrl(*state, np.ones((len(indices), 3, 3)), indices, 0.001)
    np.testing.assert_allclose(
        state[0], np.tile(np.reshape(rows, (3, 1, 1)), (3, 3)), rtol=0, atol=1e-6
    )
    assert np.all(state[0].numpy()[np.equal(rows, 1)] == 1)


def test_agrees_with_mindspore(shared):
    cases = recorded_cases(shared / "cases/mindspore.npz", "ftrl")
    assert len(cases) == 4
    for case in cases.values():
        state = {name: tf.Variable(case[name]) for name in ("var", "accum", "linear")}
        tso.sparse_apply_ftrl(*state.values(), case["grad"], case["indices"], *case["hyper"])
        for name, variable in state.items():
            np.testing.assert_allclose(variable, case[f"new_{name}"], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("lr_power", [-0.5, -0.3, 0.0])
def test_matches_a_loop_and_leaves_other_rows_alone(rng, dtype, tolerance, lr_power):
    settings = {"lr": 0.5, "l1": 0.4, "l2": 0.2, "lr_power": lr_power, "l2_shrinkage": 0.1}
    for shape in [(), (0,), (2, 3), *((width,) for width in WIDTHS)]:
        before = rng.uniform(0.1, 1, (3, 3000, *shape)).astype(dtype)
        indices = rng.permutation([*rng.integers(3000, size=40), *[7] * 3, *[2999] * 2100])
        grad = (
            rng.normal(size=(len(indices), *shape))
            / np.where(indices == 2999, 50, 1).reshape(-1, *[1] * len(shape))
        ).astype(dtype)
        state = [tf.Variable(slot) for slot in before]
        tso.sparse_apply_ftrl(*state, grad, indices, **settings)
        after = np.array([slot.numpy() for slot in state])
        expected = reference.ftrl(*before, grad, indices, **settings)
        np.testing.assert_allclose(after, expected, rtol=tolerance, atol=tolerance)
        np.testing.assert_array_equal(np.delete(after, indices, 1), np.delete(before, indices, 1))


def test_shrinkage_stays_out_of_the_accumulator():
    var, accum, _ = step_one_element(1, 0, 0, 0.1, lr=3, l2_shrinkage=0.5)
    assert (var, accum) == pytest.approx((-32, 0.01), rel=1e-6)


@pytest.mark.parametrize("linear", [0, 1])
@pytest.mark.parametrize("lr_power", [-0.5, -1.0])
def test_a_zero_denominator_gives_zero(linear, lr_power):
    assert step_one_element(1, 0, linear, 0, lr=0.1, lr_power=lr_power) == [0, 0, linear]


@pytest.mark.parametrize("lr_power", [-0.5, -1.0])
def test_a_nan_gradient_shows_in_the_weight(lr_power):
    assert np.isnan(step_one_element(1, 1, 1, np.nan, lr=0.1, lr_power=lr_power)).all()


def test_earlier_reads_and_shared_initial_values_are_kept():
    initial = tf.ones([2])
    state = [tf.Variable(initial) for _ in range(3)]
    read = state[0].read_value()
    tso.sparse_apply_ftrl(*state, [1.0], [0], 0.001)
    assert_equal([initial, read], np.ones((2, 2)))
    assert_equal(state[1], [2, 1])
    assert state[0][0] != 1


def test_runs_in_a_graph_with_tensor_settings_and_keras_variables():
    state = [keras.Variable(np.ones((3, 2)), dtype="float64") for _ in range(3)]

    def step(grad, indices, lr):
        before = tf.identity(state[0])
        tso.sparse_apply_ftrl(*state, grad, indices, lr, l1=lr)
        return before, tf.identity(state[0])

    before, after = traced(step, np.ones((2, 2)), [2, 2], 0.5, known_rank=False)
    assert_equal(before, np.ones((3, 2)))
    np.testing.assert_allclose(
        after, reference.ftrl(*np.ones((3, 3, 2)), np.ones((2, 2)), [2, 2], 0.5, l1=0.5)[0]
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"indices": [0, 5]}, tf.errors.InvalidArgumentError, "`indices[1]` = 5 is not in [0, 3)"),
        ({"indices": [0, -1]}, tf.errors.InvalidArgumentError, "`indices[1]` = -1"),
        ({"indices": [0, 2**32]}, tf.errors.InvalidArgumentError, "`indices[1]` = 4294967296"),
        ({"lr": tf.constant(0.0)}, tf.errors.InvalidArgumentError, "`lr` = 0 must be > 0"),
        ({"l1": tf.constant(np.nan)}, tf.errors.InvalidArgumentError, "`l1` = nan must be >= 0"),
        ({"lr": 0}, ValueError, "`lr` = 0 must be > 0"),
        ({"lr": None}, ValueError, "`lr` cannot be made a tensor"),
        ({"lr": [0.1]}, ValueError, "`lr` must have rank 0"),
        ({"l2": -1.0}, ValueError, "`l2` = -1.0 must be >= 0"),
        ({"l2_shrinkage": -1.0}, ValueError, "`l2_shrinkage` = -1.0 must be >= 0"),
        ({"lr_power": 0.5}, ValueError, "`lr_power` = 0.5 must be <= 0"),
        ({"grad": np.ones(2)}, ValueError, "`grad` must have shape (2, 2)"),
        ({"grad": tf.ones([2, 2], tf.float64)}, TypeError, "`grad` must be float32"),
        ({"accum": tf.Variable(np.ones((3, 2)))}, TypeError, "`accum` must be float32"),
        ({"accum": tf.Variable(tf.ones([4, 2]))}, ValueError, "`accum` must have shape (3, 2)"),
        ({"linear": tf.ones([3, 2])}, TypeError, "`linear` must be a variable"),
    ],
)
def test_bad_input_changes_nothing(change, error, message):
    state = dict(zip(["var", "accum", "linear"], ones([3, 2]), strict=True))
    with raises(error, message):
        tso.sparse_apply_ftrl(
            **state | {"grad": np.ones((2, 2)), "indices": [0, 1], "lr": 0.1} | change
        )
    assert_equal(list(state.values()), np.ones((3, 3, 2)))


def test_one_variable_in_two_roles_is_refused():
    var, accum, _ = ones([3])
    with raises(ValueError, "`var` and `linear` must be distinct variables"):
        tso.sparse_apply_ftrl(var, accum, var, [1.0], [0], 0.1)
