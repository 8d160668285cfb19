"""`Adam` and `Adagrad`, against Keras's and PyTorch's."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, raises, recorded_cases

pytestmark = pytest.mark.op
both = pytest.mark.parametrize("name", ["Adam", "Adagrad"])


def ours_and_keras(name, /, **options):
    return [getattr(package.optimizers, name)(0.1, **options) for package in (tso, keras)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {}),
        ("Adam", {"amsgrad": True, "beta_1": 0.5, "beta_2": 0.6, "epsilon": 0.1}),
        ("Adam", {"weight_decay": 0.3, "global_clipnorm": 0.5}),
        ("Adam", {"gradient_accumulation_steps": 2, "loss_scale_factor": 4.0}),
        ("Adam", {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2}),
        ("Adagrad", {}),
        ("Adagrad", {"initial_accumulator_value": 0.5, "epsilon": 0.3, "weight_decay": 0.3}),
    ],
    ids=str,
)
def test_weights_that_are_no_tables_step_as_in_keras(rng, name, options):
    initial = [rng.normal(size=shape).astype(np.float32) for shape in [(), (5,), (4, 19)]]
    steps = [[rng.normal(size=each.shape).astype(np.float32) for each in initial] for _ in range(5)]
    steps[2][2][1] = 0  # Momentum carries such a row on.
    results = []
    for optimizer in ours_and_keras(name, **options):
        variables = [keras.Variable(value.copy()) for value in initial]
        for grads in steps:
            optimizer.apply([tf.constant(grad) for grad in grads], variables)
        results.append(variables + optimizer.variables)
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=2e-6, atol=1e-6)


@both
@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.3}, {"clipnorm": 0.5}], ids=str)
def test_the_rows_that_step_do_so_as_in_keras_and_others_keep_their_bits(rng, name, options):
    initial = rng.normal(size=(6, 3)).astype(np.float32)
    ours, theirs = ours_and_keras(name, **options)
    table, used_rows = keras.Variable(initial.copy()), keras.Variable(initial[[1, 4]])
    for values in rng.normal(size=(3, 3, 3)).astype(np.float32):
        ours.apply([tf.IndexedSlices(tf.constant(values), tf.constant([4, 1, 4]))], [table])
        theirs.apply([tf.stack([values[1], values[0] + values[2]])], [used_rows])
    np.testing.assert_allclose(table.numpy()[[1, 4]], used_rows.numpy(), rtol=2e-6, atol=1e-6)
    assert_equal(table.numpy()[[0, 2, 3, 5]], initial[[0, 2, 3, 5]])


@both
def test_matches_pytorch(shared, name):
    case = recorded_cases(shared / "cases/torch.npz", "Ada")[name]
    optimizer = getattr(tso.optimizers, name)(0.1, **{"epsilon": 0.0} if name == "Adagrad" else {})
    table = keras.Variable(case["table"], dtype=case["table"].dtype.name)
    for rows, values in zip(case["indices"], case["grads"], strict=True):
        optimizer.apply([tf.IndexedSlices(tf.constant(values), tf.constant(rows))], [table])
    np.testing.assert_allclose(table.numpy(), case["new_table"], rtol=1e-6, atol=1e-6)


@pytest.mark.filterwarnings("ignore:`weight_decay` touches")
@pytest.mark.parametrize("name", ["Adam", "Adagrad", "RowwiseAdagrad"])
@pytest.mark.parametrize("lazy", [True, False, None])
def test_lazy_decay_shrinks_only_the_rows_that_step(name, lazy):
    def stepped(**options):
        table = keras.Variable(np.full((3, 2), 2, np.float32))
        grad = tf.IndexedSlices(tf.constant([[1.0, -2], [0, 0]]), tf.constant([0, 1]))
        getattr(tso.optimizers, name)(0.5, **options).apply([grad], [table])
        return table.numpy()

    lost = stepped() - stepped(weight_decay=0.25, **{} if lazy is None else {"lazy_decay": lazy})
    is_lazy = name != "RowwiseAdagrad" if lazy is None else lazy
    expected = [[0.25] * 2] + [[0 if is_lazy else 0.25] * 2] * 2
    np.testing.assert_allclose(lost, expected, atol=3e-7 * (not is_lazy), rtol=1e-6)


@both
def test_the_config_is_that_of_keras_and_our_own_arguments(name):
    ours, theirs = ours_and_keras(name, name=name, clipnorm=2.0)
    own = {"lazy_decay": True, "seed": None, "format_version": 3}
    assert ours.get_config() == theirs.get_config() | own
    copy = type(ours).from_config(type(ours)(lazy_decay=False, seed=7).get_config())
    assert (copy.lazy_decay, copy.seed) == (False, 7)


@pytest.mark.parametrize("options", [{"beta_1": 1.0}, {"beta_2": -0.1}, {"epsilon": -1.0}], ids=str)
def test_a_setting_that_would_give_nan_is_refused(options):
    with raises(ValueError, f"`{next(iter(options))}` = "):
        tso.optimizers.Adam(**options)
