import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.graph import reference
from tests.support import (
    WIDTHS,
    affordable,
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


@every_float
@pytest.mark.parametrize("count", [0, 50, 4000])
def test_matches_a_loop(rng, dtype, count):
    dst = rng.zipf(1.5, count) % 9
    graph = tso.Graph(np.zeros_like(dst), dst, 1, 11)
    for shape in affordable(rng, [[], [0], [2, 3], *([width] for width in WIDTHS[:5])]):
        scores, upstream = (normal(rng, [count, *shape], dtype) for _ in range(2))
        expected = reference.edge_softmax(to_numpy(scores), dst, to_numpy(upstream))
        for function in (lambda scores: tso.edge_softmax(scores, dst), graph.edge_softmax):
            out, (grad,) = value_and_gradients(function, [scores], upstream)
            assert out.dtype == grad.dtype == dtype
            assert_close(out, expected[0])
            assert_close(grad, expected[1])


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -87), (np.float64, -708)])
def test_small_shares_keep_their_relative_accuracy(dtype, lowest):
    gaps = np.linspace(lowest, 0, 5001).astype(dtype)
    shares = tso.edge_softmax(np.stack([gaps, 0 * gaps]), [0, 0])[0]
    powers = np.exp(gaps.astype(np.float64))
    np.testing.assert_allclose(shares, powers / (1 + powers), rtol=3 * np.finfo(dtype).eps)


@every_float
def test_minus_infinity_masks_an_edge(rng, dtype):
    scores = tf.constant([-np.inf, -np.inf, 0, 6e4, -6e4, -np.inf], dtype)
    out, (grad,) = value_and_gradients(
        lambda scores: tso.edge_softmax(scores, [0, 0, 1, 2, 2, 2]),
        [scores],
        normal(rng, [6], dtype),
    )
    assert_equal(out, [0, 0, 1, 1, 0, 0])
    assert_equal(grad, np.zeros(6))


def test_nan_spoils_its_own_node_alone():
    assert_equal(tso.edge_softmax([np.nan, 1, 1], [0, 0, 1]), [np.nan, np.nan, 1])


def test_higher_derivatives(rng):
    dst = rng.integers(4, size=15)
    for function in (lambda s: tso.edge_softmax(s, dst), tso.Graph(dst, dst, 5).edge_softmax):
        assert_derivatives_match_differences(function, [rng.normal(size=(15, 2))], rng, order=3)


def test_sizes_may_be_unknown_and_known_ones_stay():
    assert_equal(traced(tso.edge_softmax, [1.0, 1.0], [7, 7], known_rank=False), [0.5, 0.5])
    specs = tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.int32)
    assert static_shapes(tso.edge_softmax, *specs) == [[None, 4]]


def test_bad_input_is_named():
    with invalid("`dst_index[1]` = 2 is not in [0, 2)"):
        tso.edge_softmax([1.0, 1.0], [0, 2], out_size=2)
    for bad, end in (-1, 1), (2**40, 2**31 - 1), (2**63 - 1, 2**31 - 1):
        with invalid(f"`dst_index[1]` = {bad} is not in [0, {end})"):
            tso.edge_softmax([1.0, 1.0], [0, bad])
    with raises(ValueError, "`scores` must have shape (2,), but has shape (1,)"):
        tso.edge_softmax([1.0], [0, 0])
