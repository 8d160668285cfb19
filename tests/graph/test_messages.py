"""send_ue_recv and send_uv, from index lists and from a Graph."""

from functools import partial
from itertools import product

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
    recorded_cases,
    static_shapes,
    to_numpy,
    traced,
    value_and_gradients,
)

pytestmark = pytest.mark.op

MESSAGE_OPS = ["add", "sub", "mul", "div"]
REDUCTIONS = [("sum", "all"), ("mean", "all"), ("max", "all"), ("min", "split")]
# The shapes of `x` and `y` after their first axes.
BROADCASTS = [
    ([], []),
    ([5], []),
    ([3, 8], [3, 1]),
    ([7, 3], [7, 1]),
    ([2, 24], [2, 1]),
    ([3, 4], [1, 4]),
    ([3, 1], [1, 4]),
    ([2, 3, 4], [2, 1, 4]),
    ([1], [6]),
    ([0], [1]),
    ([2, 0], [2, 1]),
]


def edges(rng, count=40):
    """From 7 nodes to 9, of which the last of each kind has no edge."""
    return rng.integers(6, size=count, dtype=np.int32), rng.integers(8, size=count)


def quarters(rng, shape, dtype):
    """No zeros and many ties. Sums and products are exact, so no rounding decides a max."""
    return tf.constant(rng.choice([-2, -1, -0.5, 0.25, 1, 2], shape), dtype)


def check(rng, functions, x, y, expected_for):
    upstream = normal(rng, functions[-1](x, y).shape, x.dtype)
    expected = expected_for(to_numpy(x), to_numpy(y), to_numpy(upstream))
    for function in functions:
        out, grads = value_and_gradients(function, [x, y], upstream)
        for actual, wanted in zip([out, *grads], expected, strict=True):
            assert actual.dtype == x.dtype
            assert_close(actual, wanted)


def check_ue(rng, shapes, dtype, message_op, reduce_op, ties, count=40, wrap=lambda f: f):
    src, dst = edges(rng, count)
    ops = {"message_op": message_op, "reduce_op": reduce_op, "ties": ties}
    from_lists = partial(tso.send_ue_recv, src_index=src, dst_index=dst, out_size=9, **ops)
    from_graph = partial(tso.Graph(src, dst, 7, 9).send_ue_recv, **ops)
    check(
        rng,
        [wrap(lambda x, y: from_lists(x, y)), from_graph],
        quarters(rng, [7, *shapes[0]], dtype),
        quarters(rng, [count, *shapes[1]], dtype),
        lambda x, y, up: reference.send_ue_recv(x, y, src, dst, message_op, reduce_op, up, ties),
    )


def check_uv(rng, shapes, dtype, message_op, count=40, wrap=lambda f: f):
    src, dst = edges(rng, count)
    graph = tso.Graph(src, dst, 7, 9)
    check(
        rng,
        [
            wrap(lambda x, y: tso.send_uv(x, y, src, dst, message_op)),
            lambda x, y: graph.send_uv(x, y, message_op),
        ],
        normal(rng, [7, *shapes[0]], dtype),
        quarters(rng, [9, *shapes[1]], dtype),
        lambda x, y, up: reference.send_uv(x, y, src, dst, message_op, up),
    )


def test_agrees_with_paddle(shared):
    path = shared / "cases/paddle.npz"
    cases = recorded_cases(path, "send_ue_recv-") | recorded_cases(path, "send_uv-")
    assert len(cases) == 36
    for name, case in cases.items():
        function, *options = name.split("-")[:3]
        out, grads = value_and_gradients(
            lambda x, y, c=case, f=function, o=options: getattr(tso, f)(
                x, y, c["src"], c["dst"], *o
            ),
            [tf.constant(case["x"]), tf.constant(case["y"])],
            tf.constant(case["dout"]),
        )
        for actual, key in zip([out, *grads], ["out", "dx", "dy"], strict=True):
            np.testing.assert_allclose(actual, case[key], rtol=0, atol=1e-8, err_msg=name + key)


@every_float
@pytest.mark.parametrize("message_op", MESSAGE_OPS)
def test_send_ue_recv_matches_a_loop(rng, dtype, message_op):
    for reduction, shapes in affordable(rng, product(REDUCTIONS, BROADCASTS[:7])):
        check_ue(rng, shapes, dtype, message_op, *reduction)


@pytest.mark.native("the portable forms have no vector loops")
@every_float
def test_awkward_widths(rng, dtype):
    for width in WIDTHS:
        for reduction in REDUCTIONS[::2]:
            check_ue(rng, ([width], [width]), dtype, "mul", *reduction)
            check_ue(rng, ([3, width], [3, 1]), dtype, "mul", *reduction)
        check_uv(rng, ([3, width], [3, width]), dtype, "dot")


@every_float
@pytest.mark.parametrize("message_op", [*MESSAGE_OPS, "dot"])
def test_send_uv_matches_a_loop(rng, dtype, message_op):
    for shapes in affordable(rng, BROADCASTS[message_op == "dot" :]):
        check_uv(rng, shapes, dtype, message_op)


@pytest.mark.parametrize("count", [0, 10_000])
def test_no_edges_and_long_runs(rng, count):
    for reduction in REDUCTIONS:
        for shapes in affordable(rng, [BROADCASTS[2], *BROADCASTS[7:]]):
            check_ue(rng, shapes, tf.float64, "div", *reduction, count=count)
    check_uv(rng, BROADCASTS[2], tf.float64, "dot", count=count)


@pytest.mark.parametrize("known_rank", [True, False])
def test_sizes_may_be_unknown(rng, known_rank):
    def wrap(function):
        return partial(traced, function, known_rank=known_rank)

    for shapes in BROADCASTS[1], *BROADCASTS[6:8], BROADCASTS[-1]:
        check_ue(rng, shapes, tf.float32, "mul", "max", "all", wrap=wrap)
        check_uv(rng, shapes, tf.float32, "dot", wrap=wrap)


def test_known_sizes_stay_known():
    def both(x, y, index):
        return [
            tso.send_ue_recv(x, y, index, index, out_size=5),
            tso.send_uv(x, y, index, index),
            tso.send_uv(x, y, index, index, "dot"),
        ]

    for middle in (3, None):
        specs = tf.TensorSpec([None, middle, 1]), tf.TensorSpec([None, 1, 4])
        shapes = static_shapes(both, *specs, tf.TensorSpec([8], tf.int32))
        assert shapes == [[5, middle, 4], [8, middle, 4], [8, middle, 1]]


@pytest.mark.parametrize("message_op", [*MESSAGE_OPS, "dot"])
def test_second_derivatives(rng, message_op):
    src, dst = edges(rng, 20)
    x, y = rng.normal(size=(7, 2, 3)), rng.uniform(1, 2, (20, 2, 1))
    graph = tso.Graph(src, dst, 7, 20)
    assert_derivatives_match_differences(
        partial(graph.send_uv, message_op=message_op), [x, y], rng, 3
    )
    for reduce_op, ties in REDUCTIONS * (message_op != "dot"):
        assert_derivatives_match_differences(
            lambda x, y, r=reduce_op, t=ties: tso.send_ue_recv(
                x, y, src, dst, message_op, r, 9, ties=t
            ),
            [x, y],
            rng,
        )


def test_a_zero_that_no_edge_divides_by_has_no_gradient():
    operands = [tf.constant([6.0]), tf.constant([2.0, 0.0])]
    out, grads = value_and_gradients(lambda x, y: tso.send_uv(x, y, [0], [0], "div"), operands)
    assert [t.numpy().tolist() for t in (out, *grads)] == [[3], [0.5], [-1.5, 0]]


@pytest.mark.parametrize("reduce_op", ["max", "min"])
def test_nan_wins_and_infinity_stays(reduce_op):
    y = [1, np.nan, 3, np.inf, -np.inf]
    out = tso.send_ue_recv(tf.zeros([1, 17]), y, [0] * 5, [0, 0, 0, 1, 2], "add", reduce_op, 4)
    assert_equal(out, np.repeat([[np.nan], [np.inf], [-np.inf], [0]], 17, axis=1))


@pytest.mark.native("the portable forms store the messages")
@pytest.mark.parametrize("reduce_op", ["sum", "mean", "max"])
def test_nothing_is_as_large_as_the_messages(reduce_op):
    def step(x, y, index):
        function = partial(tso.send_ue_recv, src_index=index, dst_index=index, reduce_op=reduce_op)
        return value_and_gradients(partial(function, message_op="div", ties="split"), [x, y])

    specs = tf.TensorSpec([9, 2, 8]), tf.TensorSpec([1000, 2, 1]), tf.TensorSpec([1000], tf.int32)
    graph = tf.function(step).get_concrete_function(*specs).graph
    assert max(t.shape.num_elements() for op in graph.get_operations() for t in op.outputs) == 2000


def test_bad_input_is_named():
    x, index = tf.ones([3, 2, 4]), [0, 1]
    with raises(ValueError, "`y` must have rank 1 or the rank of `x`"):
        tso.send_ue_recv(x, tf.ones([2, 2]), index, index)
    with invalid("`y` must have rank 1 or the rank of `x`"):
        traced(lambda x, y: tso.send_uv(x, y, index, index), x, tf.ones([2, 2]), known_rank=False)
    with raises(ValueError, "must broadcast after their first axes"):
        tso.send_uv(x, tf.ones([3, 2, 3]), index, index)
    with raises(ValueError, "`y` must have a row for each of the 2 edges, but has 3"):
        tso.send_ue_recv(x, x, index, index)
    with invalid("`y` must have a row for each of the 2 edges, but has 3"):
        traced(lambda x: tso.send_ue_recv(x, x, index, index), x)
    with raises(TypeError, "`y` must be float32, but is float64"):
        tso.send_uv(x, tf.ones([3], tf.float64), index, index)
    with raises(ValueError, "`message_op` = 'dot' is not one of 'add', 'sub', 'mul', 'div'"):
        tso.send_ue_recv(x, [1.0, 1.0], index, index, "dot")
    with raises(ValueError, '"dot" needs `x` of rank 2 or more'):
        tso.send_uv([1.0], [1.0], [0], [0], "dot")
    with invalid("`dst_index[1]` = 1 is not in [0, 1)"):
        tso.send_uv(x, x[:1], index, index)
    with invalid("`src_index[0]` = -1 is not in [0, 3)"):
        tso.send_ue_recv(x, [1.0], [-1], [0])
