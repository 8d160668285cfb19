import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.cast import reference
from tests.support import (
    assert_equal,
    every_float,
    normal,
    raises,
    static_shapes,
    traced,
    value_and_gradients,
)
from tf_sparse_ops._src.cast.functions import nearest_cast

pytestmark = [pytest.mark.op, pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")]
every_half = pytest.mark.parametrize(
    "target", [tf.float16, tf.bfloat16], ids=["to_float16", "to_bfloat16"]
)
every_wide_float = pytest.mark.parametrize(
    "dtype", [tf.float32, tf.float64], ids=["float32", "float64"]
)
INTEGER_TYPES = [np.int8, np.uint8, np.int16, np.int32]


def random_words(shape, key, counter):
    key, counter = np.array(key, np.uint64), np.array([*counter, 0][:2], np.uint64)
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=shape, key=key, counter=counter, alg=1, dtype=tf.uint32
    ).numpy()


def bit_patterns(rng, dtype, count):
    """All of a half type's, or `count` spread over the whole range and some that round finely."""
    word = np.dtype(f"u{dtype.size}")
    if dtype.size == 2:
        return np.arange(2**16, dtype=word).view(dtype.as_numpy_dtype)
    stride = 2 ** (8 * dtype.size) // count
    spread = np.arange(count, dtype=word) * word.type(stride) + rng.integers(
        stride, size=count, dtype=word
    )
    near = rng.normal(size=2**17) * 2.0 ** rng.integers(-140, 34, size=2**17)
    edges = [
        0.0,
        -0.0,
        np.inf,
        -np.inf,
        2.0**31,
        -(2.0**31),
        2**31 - 0.5,
        65504,
        65519,
        127.5,
        -128.5,
    ]
    return np.concatenate(
        [spread.view(dtype.as_numpy_dtype), near, edges], dtype=dtype.as_numpy_dtype
    )


def assert_same_floats(actual, expected):
    actual = actual.numpy().astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(
        np.signbit(actual[~np.isnan(actual)]), np.signbit(expected[~np.isnan(actual)])
    )


@every_float
def test_rounds_up_in_proportion(dtype):
    out = tso.stochastic_cast(tf.fill([2**23], tf.constant(0.625, dtype)), tf.int8, [1, 2])
    zeros, ones = np.bincount(out)
    assert zeros / ones == pytest.approx(0.6, abs=0.003)


@every_float
def test_integer_targets_follow_the_rule_over_the_whole_range(rng, dtype):
    x = bit_patterns(rng, dtype, 2**23)
    expected = reference.cast_to_int(
        x.astype(np.float64), random_words(x.shape, [20], [30]), np.int32
    )
    for target in INTEGER_TYPES:
        out = tso.stochastic_cast_with_key(x, target, [20], [30])
        saturated = np.clip(expected, np.iinfo(target).min, np.iinfo(target).max).astype(target)
        np.testing.assert_array_equal(out, saturated, strict=True)


@every_wide_float
@every_half
def test_float_targets_follow_the_rule_over_the_whole_range(rng, dtype, target):
    x = bit_patterns(rng, dtype, 2**20)
    expected = reference.cast_to_half(
        x.astype(np.float64), random_words(x.shape, [20], [30]), target.as_numpy_dtype
    )
    assert_same_floats(tso.stochastic_cast_with_key(x, target, [20], [30]), expected)


def test_the_comparison_with_the_random_word_is_strict():
    words = random_words([1000], [20], [30]).astype(np.float64)
    for excess, expected in [(0, 0), (0.99, 0), (1, 1)]:
        out = tso.stochastic_cast_with_key((words + excess) / 2**32, tf.int8, [20], [30])
        assert_equal(out, np.full(1000, expected))


@every_wide_float
@every_half
def test_representable_values_never_move(rng, dtype, target):
    x = bit_patterns(rng, target, None).astype(np.float32).astype(dtype.as_numpy_dtype)
    assert_same_floats(tso.stochastic_cast(x, target, [3, 4]), x.astype(np.float64))


@every_wide_float
def test_nearest_cast_rounds_to_even_and_saturates(rng, dtype):
    x = np.concatenate(
        [bit_patterns(rng, dtype, 2**16), np.arange(-9000, 9000) / 2], dtype=dtype.as_numpy_dtype
    )
    wide = x.astype(np.float64)
    for target in INTEGER_TYPES:
        limits = np.iinfo(target)
        assert_equal(
            nearest_cast(x, target), np.clip(np.rint(np.nan_to_num(wide)), limits.min, limits.max)
        )
    expected = np.where(np.isfinite(wide), np.clip(wide, -65504, 65504), wide).astype(np.float16)
    assert_same_floats(nearest_cast(x, tf.float16), expected.astype(np.float64))


@pytest.mark.parametrize(
    "counter", [[2**32 - 3], [2**64 - 3, 7], [2**64 - 70, 2**32 - 1], [2**64 - 1, 2**64 - 1]]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (3, 5), (1027,)])
def test_the_stream_is_tensorflows_when_the_counter_carries(rng, counter, shape):
    x, key = rng.uniform(-9, 9, shape), [2**64 - 5]
    expected = reference.cast_to_int(
        x, random_words(tf.constant(shape, tf.int32), key, counter), np.int8
    )
    assert_equal(tso.stochastic_cast_with_key(x, "INT8", key, counter), expected)
    in_graph = traced(lambda x: tso.stochastic_cast_with_key(x, "int8", key, counter), x)
    assert_equal(in_graph, expected)


@pytest.mark.parametrize("seed", [[1, 2], [-1, -7], [2**40, -(2**50)]])
@pytest.mark.parametrize(
    "alg", ["PHILOX", "auto_select", tf.random.Algorithm.PHILOX, tf.random.Algorithm.AUTO_SELECT]
)
def test_a_seed_is_a_stateless_seed(rng, seed, alg):
    x = rng.uniform(-9, 9, 100)
    words = tf.random.stateless_uniform(
        [100], tf.constant(seed), None, None, tf.uint32, alg="philox"
    )
    out = traced(
        lambda x, seed: tso.stochastic_cast(x, tf.int8, seed, alg), x, seed, known_rank=False
    )
    assert_equal(out, reference.cast_to_int(x, words.numpy(), np.int8))


def test_bfloat16_input_keeps_its_mean():
    out = tso.stochastic_cast(tf.fill([10**6], tf.constant(100.5, tf.bfloat16)), tf.int8, [0, 0])
    assert out.numpy().mean() == pytest.approx(100.5, abs=0.003)


def test_integers_saturate_and_nan_is_zero():
    out = tso.stochastic_cast([3e9, np.inf, -np.inf, np.nan], tf.int32, [0, 0])
    assert_equal(out, [2**31 - 1, 2**31 - 1, -(2**31), 0])


@every_wide_float
@every_half
def test_the_gradient_passes_straight_through(rng, dtype, target):
    upstream = normal(rng, [4, 3], target)
    _, (grad,) = value_and_gradients(
        lambda x: tso.stochastic_cast(x, target, [1, 2]), [normal(rng, [4, 3], dtype)], upstream
    )
    assert grad.dtype == dtype
    assert_equal(grad, upstream.numpy())


def test_the_second_derivative_passes_through_too():
    def slope(x):
        return value_and_gradients(lambda x: tso.stochastic_cast(x, tf.float16, [1, 2]) ** 2, [x])[
            1
        ][0]

    first, (second,) = value_and_gradients(slope, [tf.constant(3.0)])
    assert (first.numpy(), second.numpy()) == (6, 2)


def test_static_shapes_are_kept():
    assert static_shapes(
        lambda x: tso.stochastic_cast(x, tf.int8, [1, 2]), tf.TensorSpec([None, 3])
    ) == [[None, 3]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"alg": "threefry"}, ValueError, "'philox', 'auto_select'"),
        ({"alg": tf.random.Algorithm.THREEFRY}, ValueError, "'philox', 'auto_select'"),
        ({"alg": 7}, ValueError, "`alg` = 7 is not one of 'philox'"),
        ({"dtype": "foo"}, ValueError, "`dtype` = 'foo' is not one of 'int8'"),
        ({"key": [-1]}, ValueError, "`key` = -1 is not in"),
        ({"dtype": tf.int64}, TypeError, "`dtype` must be int8"),
        (
            {"x": tf.ones([1], tf.float16), "dtype": tf.bfloat16},
            TypeError,
            "`x` must be float32 or float64",
        ),
        ({"x": tf.constant([1])}, TypeError, "`x` must be float16"),
        ({"key": [1, 2]}, ValueError, "`key` must have shape (1,)"),
        ({"key": tf.constant([1])}, TypeError, "`key` must be uint64"),
        ({"counter": [1, 2, 3]}, ValueError, "`counter` must have shape [1] or [2]"),
    ],
)
def test_python_refuses_what_it_can_see(change, error, message):
    with raises(error, message):
        tso.stochastic_cast_with_key(
            **{"x": [1.0], "dtype": tf.int8, "key": [1], "counter": [1]} | change
        )


def test_a_seed_is_two_integers():
    with raises(ValueError, "`seed` must have shape (2,)"):
        tso.stochastic_cast([1.0], tf.int8, 7)
