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
    invalid,
    normal,
    raises,
    static_shapes,
    to_numpy,
    traced,
    value_and_gradients,
)

pytestmark = pytest.mark.op


def check_against_numpy(rng, batch, count, width, dtype=tf.float64, sampled=True):
    queries = normal(rng, [batch, width], dtype) / max(width, 1) ** 0.5
    items, log_q = normal(rng, [count, width], dtype), normal(rng, [count], dtype)
    targets, upstream = rng.integers(-1, count, batch), normal(rng, [batch], dtype)
    ids = rng.integers(count // 2 + 1, size=count) * 2**40 if sampled else None

    def loss(queries, items, *log_q):
        given = log_q[0] if log_q else None
        return tso.softmax_loss(queries, items, targets, temperature=0.5, log_q=given, item_ids=ids)

    inputs = [queries, items, log_q][: 2 + sampled]
    out, grads = value_and_gradients(loss, inputs, upstream)
    queries, items, log_q, upstream = map(to_numpy, (queries, items, log_q, upstream))
    losses, _, *wanted = reference.softmax_loss(
        queries, items, targets, upstream, log_q if sampled else None, ids, 0.5
    )
    for actual, expected in zip([out, *grads], [losses, *wanted], strict=False):
        assert actual.dtype == dtype
        assert_close(actual, expected)


@every_float
@pytest.mark.parametrize("sampled", [False, True])
def test_losses_and_gradients_match_numpy(rng, dtype, sampled):
    check_against_numpy(rng, 70, 101, 8, dtype, sampled)


@pytest.mark.parametrize("width", WIDTHS)
def test_any_width_will_do(rng, width):
    check_against_numpy(rng, 9, 20, width, tf.float32)


@pytest.mark.parametrize("sizes", [(3, 2100, 4), (1100, 5, 4), (0, 4, 3), (3, 0, 3), (3, 4, 0)])
def test_either_side_may_be_long_or_empty(rng, sizes):
    check_against_numpy(rng, *sizes)


def test_second_derivatives_are_right_for_a_trained_temperature_too(rng):
    def loss(queries, items, log_q, temperature):
        return tso.softmax_loss(
            queries, items, [1, -1, 3], temperature=temperature, log_q=log_q, item_ids=[5, 6, 6, 7]
        )

    inputs = [rng.normal(size=shape) for shape in ([3, 2], [4, 2], [4])]
    assert_derivatives_match_differences(loss, [*inputs, 0.7], rng)


def test_padding_has_no_loss_and_no_gradient_whatever_its_query_holds():
    queries, items = tf.constant([[np.nan], [1.0]]), tf.constant([[2.0], [2.0]])
    out, grads = value_and_gradients(lambda *x: tso.softmax_loss(*x, [-1, 0]), [queries, items])
    for actual, expected in zip(
        [out, *grads], ([0, np.log(2)], [[0], [0]], [[-0.5], [0.5]]), strict=True
    ):
        assert_close(actual, expected)


def test_large_logits_do_not_overflow_and_a_nan_shows():
    assert_equal(tso.softmax_loss([[1e4], [1e4]], [[1.0], [2.0]], [0, 1]), [1e4, 0])
    assert np.isnan(tso.softmax_loss([[1.0]], [[1.0], [np.nan], [3.0]], [0])).all()


@pytest.mark.native("the portable form adds 1 before it takes the logarithm")
def test_a_small_loss_keeps_its_digits():
    (loss,) = tso.softmax_loss([[30.0]], [[1.0], [0.0]], [0])
    assert float(loss) == pytest.approx(np.exp(-30), rel=1e-5, abs=0)


def test_strings_may_be_the_ids():
    losses = tso.softmax_loss([[0.0]], [[1.0]] * 3, [0], item_ids=["a", "b", "a"])
    assert_close(losses, [np.log(2)])


def test_sizes_may_be_unknown_and_known_ones_are_kept(rng):
    queries, items, targets = normal(rng, [3, 2]), normal(rng, [5, 2]), np.array([4, 0, -1])
    expected = reference.softmax_loss(to_numpy(queries), to_numpy(items), targets, np.zeros(3))[0]
    for known_rank in True, False:
        out = traced(tso.softmax_loss, queries, items, targets, known_rank=known_rank)
        assert_close(out, expected)
    specs = tf.TensorSpec([3, None]), tf.TensorSpec([None, 2]), tf.TensorSpec([None], tf.int32)
    assert static_shapes(tso.softmax_loss, *specs) == [[3]]


@pytest.mark.parametrize(
    ("changes", "kind", "text"),
    [
        ({"items": [[1.0, 2.0]]}, ValueError, "`items` must have shape"),
        ({"targets": [0]}, ValueError, "`targets` must have shape"),
        ({"targets": [0.5, 1.0]}, TypeError, "`targets` must be integers"),
        ({"log_q": [0.0]}, ValueError, "`log_q` must have shape"),
        ({"temperature": 0}, ValueError, "`temperature` = 0 must be positive"),
    ],
)
def test_bad_arguments_are_named(changes, kind, text):
    rows = [[1.0], [2.0]]
    with raises(kind, text):
        tso.softmax_loss(**{"queries": rows, "items": rows, "targets": [0, 1]} | changes)


def test_a_target_that_is_no_row_is_named():
    with invalid("`targets[1]` = -2 is not in [-1, 1)"):
        tso.softmax_loss([[1.0], [2.0]], [[1.0]], np.array([0, -2]))
