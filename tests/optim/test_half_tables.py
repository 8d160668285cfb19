"""Half-precision tables train as float32 ones do."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.optim.ours import OPTIMIZERS, every_optimizer, state_of
from tests.support import assert_equal, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore:.* touches the whole table")
SHAPE = (8, 256)


def ones(dtype):
    return keras.Variable(np.ones(SHAPE), dtype=dtype)


def first_rows(value, dtype, count=SHAPE[0]):
    values = tf.constant(value, dtype, [count, SHAPE[1]])
    return tf.IndexedSlices(values, tf.range(count), tf.constant(SHAPE))


def trained(optimizer, dtype, gradient, steps, rows=SHAPE[0]):
    def step(number):
        optimizer.apply([first_rows(gradient, dtype, rows)], [table])
        return number + 1

    optimizer.build([table := ones(dtype)])
    loop = lambda: tf.while_loop(lambda number: number < steps, step, [0], parallel_iterations=1)  # noqa: E731
    tf.function(loop, autograph=False)()
    optimizer.finalize_variable_values([table])
    return to_numpy(table)


@pytest.mark.op
@every_optimizer
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_steps_too_small_for_the_type_add_up_in_float32_state(make, dtype):
    tables, optimizers = [ones(dtype), ones("float32")], [make(2.0**-13), make(2.0**-13)]
    for table, optimizer in zip(tables, optimizers, strict=True):
        for _ in range(4):
            optimizer.apply([first_rows(0.5, table.dtype)], [table])
    (half, *slots), (full, *expected) = map(state_of, optimizers, tables)
    assert {slot.dtype.name for slot in slots} == {"float32"}
    assert_equal(slots[0], expected[0])
    # Were it rounded to nearest, it would not have moved.
    assert 1 - half.astype(float).mean() == pytest.approx(1 - full.mean(), rel=0.25)


@pytest.mark.parametrize("name", ["adam", "adagrad", "rowwise", "warm_ftrl"])
@pytest.mark.parametrize("lazy", [True, False])
def test_weight_decay_too_small_for_the_type_adds_up(name, lazy):
    options = {} if name == "warm_ftrl" else {"lazy_decay": lazy, "epsilon": 1.0}
    table = trained(OPTIMIZERS[name](0.01, weight_decay=0.1, **options), "bfloat16", 1e-12, 1000)
    assert table.mean() == pytest.approx(0.999**1000, abs=0.005)


@pytest.mark.parametrize("name", ["adam", "adagrad", "rowwise", "warm_ftrl"])
def test_a_slow_average_follows_the_table_and_leaves_unread_rows_alone(name):
    half, full = (
        trained(OPTIMIZERS[name](0.001, use_ema=True, ema_momentum=0.999), dtype, 1.0, 1000, rows=6)
        for dtype in ("bfloat16", "float32")
    )
    assert 1 - half[:6].mean() == pytest.approx(1 - full[:6].mean(), rel=0.1)
    assert_equal(half[6:], np.ones((2, SHAPE[1])))


@pytest.mark.parametrize("name", ["adam", "rowwise"])
@pytest.mark.parametrize("how", ["fixed", "ours", "keras"])
def test_an_unscaled_gradient_below_the_range_of_float16_still_steps(name, how):
    def moved(dtype):
        fixed = {"loss_scale_factor": 2.0**15} if how == "fixed" else {}
        optimizer = OPTIMIZERS[name](0.1, **fixed)
        if not fixed:
            optimizer = {"ours": tso, "keras": keras}[how].optimizers.LossScaleOptimizer(optimizer)
        optimizer.apply([first_rows(2e-8 * 2**15, dtype)], [table := ones(dtype)])
        return 1 - to_numpy(table).mean()

    assert moved("float16") == pytest.approx(moved("float32"), rel=0.05)
    assert moved("float32") > 1e-4


@pytest.mark.parametrize("name", ["adagrad", "rowwise", "ftrl"])
def test_steps_from_four_threads_all_count(name):
    optimizer, grad = (
        OPTIMIZERS[name](0.01, initial_accumulator_value=0.0),
        first_rows(1, "float16"),
    )
    optimizer.build([table := ones("float16")])
    step = tf.function(lambda: optimizer.apply([grad], [table])).get_concrete_function()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [step() for _ in range(200)], range(4)))
    assert np.unique(state_of(optimizer, table)[1]).tolist() == [800]


@pytest.mark.op
@pytest.mark.parametrize("name", ["adam", "adagrad", "warm_ftrl"])
def test_the_seed_picks_the_rounding(name):
    def rounded(seed):
        OPTIMIZERS[name](0.001, seed=seed).apply(
            [first_rows(1, "bfloat16")], [table := ones("bfloat16")]
        )
        return to_numpy(table)

    assert_equal(rounded(1), rounded(1))
    assert np.any(rounded(1) != rounded(2))
