import itertools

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

every_reduce_op = pytest.mark.parametrize("reduce_op", ["sum", "mean", "max", "min"])


def check_against_loop(rng, x, src, dst, reduce_op, out_size):
    upstream = normal(rng, [out_size, *x.shape[1:]], x.dtype)
    out, (grad,) = value_and_gradients(
        lambda x: tso.send_u_recv(x, src, dst, reduce_op, out_size), [x], upstream
    )
    expected_out, expected_grad = reference.send_recv(
        to_numpy(x), src, dst, reduce_op, to_numpy(upstream)
    )
    assert out.dtype == grad.dtype == x.dtype
    assert_close(out, expected_out)
    assert_close(grad, expected_grad)


@pytest.mark.parametrize(
    ("reduce_op", "float_row", "int_row"),
    [
        ("sum", [2, 8, 10], [3, 12, 14]),
        ("MEAN", [1, 4, 5], [1, 4, 4]),
        ("Max", [2, 6, 7], [2, 6, 6]),
        ("min", [0, 2, 3], [0, 2, 3]),
    ],
)
def test_worked_examples(reduce_op, float_row, int_row):
    x = [[0.0, 2, 3], [1, 4, 5], [2, 6, 7]]
    out = tso.send_u_recv(x, [0, 1, 2, 0], [1, 2, 1, 0], reduce_op)
    assert_equal(out, [[0, 2, 3], float_row, [1, 4, 5]])
    x = [[0, 2, 3], [1, 4, 5], [2, 6, 6]]
    out = tso.graph_send_recv(x, [0, 1, 2, 0, 1], [1, 2, 1, 0, 1], pool_type=reduce_op)
    assert out.dtype == tf.int32
    assert_equal(out[1], int_row)


@pytest.mark.parametrize(
    ("out_size", "rows"),
    [(None, 3), (2, 2), ([2], 2), (np.int64(2), 2), (np.array([4], np.int32), 4)],
)
def test_out_size_sets_the_number_of_rows(out_size, rows):
    out = tso.send_u_recv([[0, 2, 3], [1, 4, 5], [2, 6, 6]], [0, 0, 1], [0, 1, 1], "sum", out_size)
    assert_equal(out, [[0, 2, 3], [1, 6, 8], [0, 0, 0], [0, 0, 0]][:rows])


def test_agrees_with_paddle(shared):
    cases = recorded_cases(shared / "cases/paddle.npz", "send_u_recv-")
    assert len(cases) == 12
    for name, case in cases.items():
        out, (grad,) = value_and_gradients(
            lambda x, case=case, name=name: tso.send_u_recv(
                x, case["src"], case["dst"], name.split("-")[1]
            ),
            [tf.constant(case["x"])],
            tf.constant(case["dout"]),
        )
        np.testing.assert_allclose(out, case["out"], rtol=0, atol=1e-8, err_msg=name)
        np.testing.assert_allclose(grad, case["dx"], rtol=0, atol=1e-8, err_msg=name)


@every_float
@every_reduce_op
def test_matches_a_loop_at_awkward_widths(rng, dtype, reduce_op):
    for shape in affordable(rng, [[], [2, 3], [20], *([width] for width in WIDTHS)]):
        src, dst = rng.integers(10, size=45, dtype=np.int32), rng.integers(13, size=45)
        check_against_loop(rng, normal(rng, [10, *shape], dtype), src, dst, reduce_op, 14)


@every_float
@every_reduce_op
def test_long_runs_match_a_loop(rng, dtype, reduce_op):
    dst = rng.permutation(np.repeat(np.arange(7), [3, 1024, 1025, 0, 2048, 3500, 1]))
    check_against_loop(
        rng, normal(rng, [3000, 19], dtype), rng.integers(3000, size=len(dst)), dst, reduce_op, 7
    )


@every_reduce_op
@pytest.mark.parametrize(
    ("rows", "width", "edges", "out_size"),
    [(10, 0, 15, 10), (10, 3, 0, 10), (0, 3, 0, 4), (4, 3, 0, 0)],
)
def test_empty_input_gives_the_right_shape(rng, reduce_op, rows, width, edges, out_size):
    src, dst = rng.integers(10, size=(2, edges))
    check_against_loop(rng, normal(rng, [rows, width]), src, dst, reduce_op, out_size)


def test_an_empty_list_is_a_list_of_no_edges():
    assert_equal(tso.send_u_recv([[1.0]], [], []), [[0]])


@every_reduce_op
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_are_exact_and_their_mean_truncates(rng, reduce_op, dtype):
    def exact(values):
        total = sum(values)
        mean = abs(total) // len(values) * (1 if total > 0 else -1)
        return {"sum": total, "mean": mean, "max": max(values), "min": min(values)}[reduce_op]

    for width in WIDTHS:
        x = rng.integers(-(2**26), 2**26, size=(9, width), dtype=dtype) * (
            2**30 + 1 if dtype == np.int64 else 1
        )
        src, dst = rng.integers(9, size=20), np.arange(20) % 3
        expected = [
            [exact(column.tolist()) for column in x[src[dst == node]].T] for node in range(3)
        ]
        out = tso.send_u_recv(x, src, dst, reduce_op, 4).numpy()
        assert out.dtype == dtype
        assert out.tolist() == [*expected, [0] * width]


def test_the_mean_of_large_int32_values_does_not_overflow():
    assert_equal(tso.send_u_recv([2**31 - 1], [0, 0, 0], [0, 0, 0], "mean"), [2**31 - 1])


@every_float
@pytest.mark.parametrize("reduce_op", ["max", "min"])
@pytest.mark.parametrize("width", [1, 17])
def test_extremes_keep_nan_infinity_and_sign(dtype, reduce_op, width):
    sign = 1 if reduce_op == "max" else -1
    cases = [([-1, -3], -1), ([-np.inf], -np.inf), ([1, np.inf], np.inf)]
    cases += [(order, np.nan) for order in itertools.permutations([1, np.nan, 3])]
    cases += [(np.roll([np.nan] + [1] * 2500, at), np.nan) for at in (0, 1500, 2500)]
    for values, expected in cases:
        x = tf.cast(np.tile(sign * np.array(values, float)[:, None], width), dtype)
        out = tso.send_u_recv(x, np.arange(len(values)), np.zeros(len(values), int), reduce_op, 1)
        assert_equal(out, np.full((1, width), sign * expected))


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_types_accumulate_in_float32(dtype):
    x = tf.cast(np.arange(8192) % 2, dtype)
    for count in (512, 8192):
        assert_equal(tso.send_u_recv(x, np.arange(count), np.zeros(count, int), "mean", 1), [0.5])


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_sums_round_once_to_nearest_even(rng, dtype):
    with np.errstate(invalid="ignore", over="ignore"):
        first = np.arange(2**16, dtype=np.uint16).view(dtype.as_numpy_dtype)
        first = first[~(np.abs(first.astype(np.float32)) < 2.0**-100)]  # Sums flush subnormals.
        second = np.roll(first, 700)
        expected = (first.astype(np.float32) + second.astype(np.float32)).astype(first.dtype)
        out = tso.send_u_recv(np.stack([first, second]), [0, 1], [0, 0], "sum", 1)
        assert_equal(out[0], expected.astype(np.float64))


@pytest.mark.parametrize("reduce_op", ["max", "min"])
def test_every_tied_edge_takes_the_whole_gradient(reduce_op):
    _, (grad,) = value_and_gradients(
        lambda x: tso.send_u_recv(x, [0, 0, 1], [0, 0, 0], reduce_op, 1),
        [tf.constant([2.0, 2.0])],
        tf.constant([5.0]),
    )
    assert_equal(grad, [10, 5])


@every_reduce_op
def test_two_derivatives_match_differences(rng, reduce_op):
    src, dst = np.divmod(rng.choice(42, size=20, replace=False), 7)
    assert_derivatives_match_differences(
        lambda x: tso.send_u_recv(x, src, dst, reduce_op, 8),
        [rng.normal(size=(6, 5))],
        rng,
        order=3,
    )


def test_a_repeated_edge_counts_twice_in_the_second_derivative():
    x = tf.Variable([[3.0]])
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            loss = tso.send_u_recv(x, [0, 0], [0, 0]) ** 2
        first = inner.gradient(loss, x)
    assert_equal(first, [[24]])
    assert_equal(outer.gradient(first, x), [[8]])


def test_details_count_the_incoming_edges():
    _, details = tso.send_u_recv(
        tf.ones([3, 0]), [0, 1, 2], [3, 0, 3], out_size=4, return_details=True
    )
    assert details.dst_count.dtype == tf.int32
    assert_equal(details.dst_count, [1, 0, 0, 2])


@every_reduce_op
@pytest.mark.parametrize("known_rank", [True, False])
def test_runs_in_a_graph_of_unknown_sizes(rng, reduce_op, known_rank):
    x, upstream, (src, dst) = normal(rng, [5, 3]), normal(rng, [5, 3]), rng.integers(5, size=(2, 9))
    expected_out, expected_grad = reference.send_recv(
        to_numpy(x), src, dst, reduce_op, to_numpy(upstream)
    )
    for sized in (True, False):
        out, (grad,) = traced(
            lambda x, src, dst, size, sized=sized: value_and_gradients(
                lambda x: tso.send_u_recv(x, src, dst, reduce_op, size if sized else None),
                [x],
                upstream,
            ),
            x,
            src,
            dst,
            [5],
            known_rank=known_rank,
        )
        assert_close(out, expected_out)
        assert_close(grad, expected_grad)


@pytest.mark.parametrize(
    ("rows", "out_size", "expected"),
    [(5, None, 5), (None, None, None), (None, 7, 7), (None, [7], 7)],
)
def test_static_shapes_are_kept(rows, out_size, expected):
    shapes = static_shapes(
        lambda x, index: tso.send_u_recv(x, index, index, out_size=out_size, return_details=True),
        tf.TensorSpec([rows, None, 3]),
        tf.TensorSpec([None], tf.int32),
    )
    assert shapes == [[expected, None, 3], [expected]]


@pytest.mark.parametrize(
    ("src", "dst", "message"),
    [
        ([0, 1, 2, 3], [0, 0, 0, 12], "`dst_index[3]` = 12 is not in [0, 10)"),
        ([0, -1, 10], [0, 0, 0], "`src_index[1]` = -1 is not in [0, 10)"),
        ([0], [2**32], "`dst_index[0]` = 4294967296 is not in [0, 10)"),
        (
            [0] * 200_000,
            [0] * 150_000 + [10] * 50_000,
            "`dst_index[150000]` = 10 is not in [0, 10)",
        ),
    ],
    ids=["high", "negative", "wraps_to_zero", "first_of_many"],
)
@pytest.mark.parametrize("width", [0, 2])
def test_a_bad_index_is_named(src, dst, message, width):
    with invalid(message):
        tso.send_u_recv(tf.ones([10, width]), src, dst)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"out_size": -1}, ValueError, "`out_size` = -1"),
        ({"out_size": 2**62}, ValueError, "`out_size` = 4611686018427387904"),
        ({"out_size": [1, 2]}, ValueError, "`out_size` must have shape [] or [1]"),
        ({"out_size": 2.0}, TypeError, "`out_size` must be integers"),
        ({"reduce_op": "prod"}, ValueError, "'sum', 'mean', 'max', 'min'"),
        ({"src_index": [0.0]}, TypeError, "`src_index` must be integers"),
        ({"src_index": [[0]]}, ValueError, "`src_index` must have rank 1"),
        ({"dst_index": [0, 0]}, ValueError, "`dst_index` must have shape (1,)"),
        ({"x": 1.0}, ValueError, "`x` must have rank 1 or more"),
        ({"x": [True]}, TypeError, "`x` must be float16"),
    ],
)
def test_python_refuses_what_it_can_see(change, error, message):
    with raises(error, message):
        tso.send_u_recv(**{"x": [1.0], "src_index": [0], "dst_index": [0]} | change)


@pytest.mark.parametrize("out_size", [-1, 2**62])
def test_a_graph_refuses_a_bad_out_size(out_size):
    with invalid(f"`out_size` = {out_size} is not in [0, 2147483647]"):
        traced(lambda size: tso.send_u_recv([1.0], [0], [0], out_size=size), out_size)


@every_float
@pytest.mark.parametrize("reduce_op", ["max", "min"])
def test_split_ties_share_the_gradient(rng, dtype, reduce_op):
    # Each node has hundreds of winners, which is more than bfloat16 can count.
    x, upstream = tf.constant(rng.integers(2, size=(6, 5)), dtype), normal(rng, [3, 5], dtype)
    src, dst = rng.integers(6, size=2000), rng.integers(2, size=2000)
    out, (grad,) = value_and_gradients(
        lambda x: tso.send_u_recv(x, src, dst, reduce_op, 3, ties="Split"), [x], upstream
    )
    expected = reference.send_recv(to_numpy(x), src, dst, reduce_op, to_numpy(upstream), "split")
    assert out.dtype == dtype
    assert_equal(out, expected[0])
    assert_close(grad, expected[1])
