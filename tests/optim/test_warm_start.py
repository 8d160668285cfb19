"""FTRL that goes on from the weights it finds, as it does by default."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.optim import reference
from tests.support import assert_close
from tf_sparse_ops.optimizers import Ftrl

PENALTIES = {"l1_regularization_strength": 0.3, "l2_regularization_strength": 0.2}


def stepped(optimizer, start, steps):
    table = keras.Variable(start.copy(), dtype="float64")
    for values in steps:
        optimizer.apply([tf.IndexedSlices(tf.constant(values), tf.range(len(values)))], [table])
    return table.value


@pytest.mark.op
def test_matches_the_rule(rng):
    start, steps = rng.normal(size=(9, 5)) * (rng.random((9, 5)) < 0.7), rng.normal(size=(4, 9, 5))
    state = [start, np.full_like(start, 0.125), np.zeros_like(start)]
    for grad in steps:
        state = reference.apply_rows(
            "warm_ftrl", state, grad, np.arange(9), 0.5, [0.3, 0.2, -0.5, 0]
        )
    assert_close(
        stepped(Ftrl(0.5, -0.5, 0.125, warm_start=True, **PENALTIES), start, steps), state[0]
    )


@pytest.mark.op
@pytest.mark.parametrize(
    "options", [{}, PENALTIES, {"beta": 0.5, "learning_rate_power": -0.25}], ids=str
)
def test_from_zeros_at_a_fixed_rate_it_is_plain_ftrl(rng, options):
    start, steps = np.zeros((9, 5)), rng.normal(size=(6, 9, 5))
    warm, plain = (stepped(Ftrl(0.5, warm_start=w, **options), start, steps) for w in (True, False))
    assert_close(warm, plain.numpy())


def test_loaded_rows_move_no_further_than_the_rate(rng):
    start = rng.normal(size=(9, 5))
    table = stepped(Ftrl(0.001), start, rng.normal(size=(1, 9, 5)))
    assert 0 < np.abs(table - start).max() <= 0.001


def fitted(optimizer, callbacks=()):
    table = tso.layers.EmbeddingBag(8, 1)
    model = keras.Sequential([keras.Input([1], dtype="int64"), table])
    model.compile(optimizer, "mse")
    ids = np.arange(80) % 8
    model.fit(ids[:, None], ids - 4.0, 8, epochs=4, verbose=0, callbacks=list(callbacks))
    return np.mean((table.embeddings.numpy()[:, 0] - np.arange(-4, 4)) ** 2)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_rate_that_falls_to_zero_keeps_what_was_learnt():
    falling = keras.optimizers.schedules.CosineDecay(2.0, 40)
    assert fitted(Ftrl(falling)) < 0.01
    assert fitted(Ftrl(falling, warm_start=False)) > 1
    assert (
        fitted(
            Ftrl(2.0), [keras.callbacks.LearningRateScheduler(lambda i, _: 2.0 / 100 ** (i > 2))]
        )
        < 0.1
    )
