"""Lookups and updates of one variable from several threads at once."""

import faulthandler
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal

ROWS, WIDTH, STEPS = 3000, 16, 100


@pytest.fixture(autouse=True)
def show_a_deadlock():
    faulthandler.dump_traceback_later(600, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def run_together(*steps):
    with ThreadPoolExecutor(len(steps)) as pool:
        list(pool.map(lambda step: [step() for _ in range(STEPS)], steps))


def test_no_update_is_lost_and_no_lookup_sees_half_of_one():
    var, accum, linear = (tf.Variable(tf.ones([ROWS, WIDTH])) for _ in range(3))
    rows, grad = tf.range(ROWS), tf.ones([ROWS, WIDTH])

    def update():
        tso.sparse_apply_ftrl(var, accum, linear, grad, rows, 0.5)

    def all_equal(read):
        def check():
            assert np.ptp(read()) == 0

        return check

    run_together(
        update,
        tf.function(update),
        all_equal(lambda: tso.embedding_bag(var, rows, combiner="single")),
        all_equal(lambda: tso.hashed_embedding_bag(var, rows[:, None], dim=40)),
        all_equal(var.read_value),
        all_equal(lambda: tf.gather(linear, rows)),
    )
    assert_equal(accum, np.full((ROWS, WIDTH), 1 + 2 * STEPS))


def test_steps_that_take_the_same_variables_in_opposite_roles_do_not_deadlock():
    first, accum, second = (tf.Variable(tf.ones([ROWS, WIDTH])) for _ in range(3))
    rows, grad = tf.range(ROWS), tf.ones([ROWS, WIDTH])
    handles = {"var": second.handle, "accum": accum.handle, "linear": first.handle}
    settings = {"lr": 0.5, "l1": 0.0, "l2": 0.0, "lr_power": -0.5, "use_locking": True}
    run_together(
        lambda: tso.sparse_apply_ftrl(first, accum, second, grad, rows, 0.5),
        lambda: tso.sparse_apply_ftrl(second, accum, first, grad, rows, 0.5),
        lambda: tf.raw_ops.ResourceApplyFtrl(grad=grad, **handles, **settings),
        lambda: accum.assign_add(grad),
    )
    assert_equal(accum, np.full((ROWS, WIDTH), 1 + 4 * STEPS))


@pytest.mark.parametrize("is_split", [False, True])
def test_steps_that_run_at_once_are_all_counted(is_split):
    (layer := tso.layers.EmbeddingBag(9, 2)).build()
    optimizer = part = tso.optimizers.Adagrad()
    if is_split:
        optimizer = tso.optimizers.Split(part, tso.optimizers.Adam())
    optimizer.build(layer.weights)
    rows = tf.IndexedSlices(tf.ones([1, 2]), tf.constant([3]))
    step = tf.function(lambda: optimizer.apply([rows]), autograph=False).get_concrete_function()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: step(), range(4000)))
    assert int(optimizer.iterations) == int(part.iterations) == 4000
