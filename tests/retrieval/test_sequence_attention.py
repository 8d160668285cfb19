from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.retrieval import reference
from tests.support import (
    WIDTHS,
    assert_close,
    assert_derivatives_match_differences,
    assert_equal,
    every_float,
    forms,
    invalid,
    normal,
    raises,
    static_shapes,
    to_numpy,
    traced,
    value_and_gradients,
)

pytestmark = pytest.mark.op
every_mode = pytest.mark.parametrize(
    ("causal", "activation"), [(c, a) for c in (True, False) for a in ("softmax", "silu")]
)


def check_against_numpy(rng, lengths, heads, widths, dtype, causal=True, activation="softmax"):
    splits = np.cumsum([0, *lengths])
    arrays = [normal(rng, [splits[-1], heads, widths[i]], dtype) for i in (0, 0, 1, 1)]
    attend = partial(
        tso.sequence_attention, row_splits=splits, causal=causal, activation=activation
    )
    out, grads = value_and_gradients(attend, arrays[:3], arrays[3])
    *inputs, upstream = map(to_numpy, arrays)
    expected, _, *wanted = reference.sequence_attention(
        *inputs, splits, upstream, causal, max(widths[0], 1) ** -0.5, activation
    )
    for actual, right in zip([out, *grads], [expected, *wanted], strict=True):
        assert actual.dtype == dtype
        assert_close(actual, right)


@every_mode
def test_results_and_gradients_match_numpy(rng, causal, activation):
    check_against_numpy(rng, [0, 3, 100, 0, 1, 32], 2, (5, 3), tf.float64, causal, activation)


@every_float
def test_every_float_type_is_rounded_once(rng, dtype):
    check_against_numpy(rng, [7, 50], 3, (8, 8), dtype)


@pytest.mark.parametrize("width", WIDTHS)
def test_any_width_will_do(rng, width):
    check_against_numpy(rng, [4, 18], 2, (width, width + 1), tf.float32)


@pytest.mark.parametrize("sizes", [([], 2, (3, 3)), ([0, 0], 2, (3, 3)), ([3], 2, (0, 3))])
def test_input_may_be_empty(rng, sizes):
    check_against_numpy(rng, *sizes, tf.float32)


@every_mode
def test_second_derivatives_are_right_for_a_trained_scale_too(rng, causal, activation):
    if forms.current == "xla":
        pytest.skip("XLA cannot compile the second derivative of this loop, and says so")

    def attend(*x):
        return tso.sequence_attention(
            *x[:3], [0, 2, 20], causal=causal, scale=x[3], activation=activation
        )

    assert_derivatives_match_differences(attend, [*rng.normal(size=[3, 20, 1, 2]) / 2, 0.7], rng)


@pytest.mark.native("stock products may be summed in another order at another size")
@every_mode
def test_a_sequence_has_the_same_bits_in_any_batch(rng, causal, activation):
    attend = partial(tso.sequence_attention, causal=causal, activation=activation)
    own = rng.normal(size=[4, 70, 2, 9]).astype(np.float32)
    batch = np.pad(own, [(0, 0), (13, 200), (0, 0), (0, 0)], constant_values=np.nan)
    alone, among = (
        value_and_gradients(partial(attend, row_splits=splits), list(tf.constant(x[:3])), x[3])
        for x, splits in ((own, [0, 70]), (batch, [0, 13, 83, 283]))
    )
    for first, second in zip(tf.nest.flatten(alone), tf.nest.flatten(among), strict=True):
        assert_equal(second[13:83], first)


def test_a_nan_stays_in_its_sequence():
    x = tf.constant([[[np.nan]], [[2.0]]])
    assert_equal(tso.sequence_attention(x, x, x, [0, 1, 2]), x)


def test_sizes_may_be_unknown_and_known_ones_are_kept(rng):
    x, splits = normal(rng, [5, 2, 4]), [0, 2, 5]
    for known_rank in True, False:
        out = traced(tso.sequence_attention, x, x, x, splits, known_rank=known_rank)
        assert_close(out, to_numpy(tso.sequence_attention(x, x, x, splits)))
    specs = [tf.TensorSpec(shape) for shape in ([5, None, 4], [None] * 3, [None, 2, 3])]
    splits = tf.TensorSpec([None], tf.int32)
    assert static_shapes(tso.sequence_attention, *specs, splits) == [[5, 2, 3]]


@pytest.mark.parametrize(("splits", "place"), [([1, 3], 0), ([0, 2, 1, 3], 2), ([0, 2], 1)])
def test_splits_that_are_out_of_order_are_named(splits, place):
    x = tf.ones([3, 1, 1])
    with invalid(f"`row_splits[{place}]` = {splits[place]} is out of order"):
        tso.sequence_attention(x, x, x, np.array(splits))


def test_bad_arguments_are_named():
    x = tf.ones([3, 1, 1])
    with raises(ValueError, "`value` must have shape"):
        tso.sequence_attention(x, x, x[1:], [0, 3])
    with raises(ValueError, "'softmax', 'silu'"):
        tso.sequence_attention(x, x, x, [0, 3], activation="relu")
