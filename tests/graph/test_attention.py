"""`graph_attention`, against a loop over the nodes and against the unfused ops."""

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.graph import reference
from tests.support import (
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


def case(rng, degrees, heads=2, depth=3, width=5, dtype=tf.float64):
    dst = rng.permutation(np.repeat(np.arange(len(degrees)), degrees))
    src = rng.integers(7, size=len(dst))
    shapes = (len(degrees), heads, depth), (8, heads, depth), (8, heads, width), (len(dst), heads)
    return (
        src,
        dst,
        tso.Graph(src, dst, 8, len(degrees)),
        [normal(rng, shape, dtype) for shape in shapes],
    )


def fused(graph, **options):
    return lambda q, k, v, bias: tso.graph_attention(q, k, v, graph, bias=bias, **options)


def unfused(graph):
    def attend(q, k, v, bias):
        scores = graph.send_uv(k, q, "dot") * q.shape[2] ** -0.5 + bias[..., None]
        return graph.send_ue_recv(v, graph.edge_softmax(scores), "mul")

    return attend


def check(rng, degrees, **sizes):
    src, dst, graph, inputs = case(rng, degrees, **sizes)
    upstream = normal(rng, [len(degrees), *inputs[2].shape[1:]], inputs[0].dtype)
    output, grads = value_and_gradients(fused(graph), inputs, upstream)
    q, k, v, bias = wide = list(map(to_numpy, inputs))
    assert_close(
        output, reference.attention(src, dst, False, q * q.shape[2] ** -0.5, k, v, bias=bias)[0]
    )
    _, expected = value_and_gradients(
        unfused(graph), list(map(tf.constant, wide)), tf.cast(upstream, tf.float64)
    )
    for pair in zip(grads, expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(
    ("heads", "depth", "width"), [(1, 1, 1), (3, 16, 17), (2, 85, 40), (5, 3, 163)]
)
def test_values_and_gradients_at_awkward_sizes(rng, heads, depth, width):
    check(rng, [0, 1, 7, 8, 9, 32, 33, 70], heads=heads, depth=depth, width=width)


@every_float
def test_each_type_is_summed_wide_and_rounded_once(rng, dtype):
    check(rng, [3, 0, 40], depth=16, dtype=dtype)


def test_a_hub_is_summed_in_chunks(rng):
    check(rng, [1024, 5000, 2, 2048])


def test_masks_large_scores_and_nan():
    graph, zeros = tso.Graph([0, 1] * 4, np.repeat(np.arange(4), 2), 2, 4), tf.zeros([4, 1, 1])
    bias = tf.constant([-np.inf, -np.inf, -np.inf, 0, 1e30, -1e30, 0, np.nan])[:, None]
    inputs = [zeros, zeros[:2], tf.constant([[[5.0]], [[7.0]]]), bias]
    output, grads = value_and_gradients(fused(graph), inputs)
    assert_equal(output[:, 0, 0], [0, 7, 5, np.nan])
    assert_equal(grads[0][:3], zeros[:3])
    assert_equal(grads[3][:6], np.zeros((6, 1)))


def test_higher_derivatives_and_that_of_the_scale(rng):
    _, _, graph, inputs = case(rng, [3, 0, 2])
    assert_derivatives_match_differences(
        lambda *x: fused(graph, scale=x[4])(*x[:4]), [*inputs, 0.7], rng, order=3
    )
    square = tso.Graph([0, 1, 2], [1, 1, 0], 3)
    assert_derivatives_match_differences(
        lambda x: tso.graph_attention(x, x, x, square), inputs[:1], rng
    )


@pytest.mark.parametrize(
    "empty",
    [{"degrees": [0]}, {"degrees": np.zeros(0, int)}, {"heads": 0}, {"depth": 0}, {"width": 0}],
)
def test_anything_may_be_empty(rng, empty):
    src, dst, graph, inputs = case(rng, **{"degrees": [2, 1]} | empty)
    output, grads = value_and_gradients(fused(graph, scale=1), inputs)
    q, k, v, bias = map(to_numpy, inputs)
    assert_close(output, reference.attention(src, dst, False, q, k, v, bias=bias)[0])
    assert [grad.shape for grad in grads] == [each.shape for each in inputs]


def test_sizes_may_be_unknown_and_known_ones_are_kept(rng):
    _, _, graph, inputs = case(rng, [3, 0, 2])
    assert_close(traced(fused(graph), *inputs), to_numpy(fused(graph)(*inputs)))
    assert static_shapes(fused(graph), *map(tf.TensorSpec.from_tensor, inputs)) == [[3, 2, 5]]


def test_bad_input_is_named(rng):
    _, _, graph, (q, k, v, bias) = case(rng, [3, 0, 2])
    with raises(ValueError, "`key` must have shape (None, 2, 3)"):
        fused(graph)(q, k[..., :2], v, bias)
    with raises(ValueError, "`bias` must have shape (5, 2)"):
        fused(graph)(q, k, v, bias[1:])
    with raises(TypeError, "`value` must be float64"):
        fused(graph)(q, k, tf.cast(v, tf.float32), bias)
    with invalid("the graph's `dst_index` chooses among 3 nodes"):
        fused(graph)(q[:2], k, v, bias)
