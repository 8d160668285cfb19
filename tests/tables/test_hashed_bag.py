"""The hashed bag's values and gradients."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    WIDTHS,
    affordable,
    assert_close,
    assert_derivatives_match_differences,
    assert_equal,
    assert_names_rows,
    every_float,
    forms,
    normal,
    taped,
    to_numpy,
    value_and_gradients,
)
from tests.tables import reference

pytestmark = pytest.mark.op

POOLING = ["sum", "mean", "sqrtn", "max"]
every_combiner = pytest.mark.parametrize("combiner", [*POOLING, "single"])


def random_bags(rng, sizes, high=100):
    return rng.integers(high, size=np.sum(sizes, dtype=int)), np.cumsum(
        sizes, dtype=int
    ) - np.array(sizes, int)


def check_against_loop(rng, pool, ids, offsets, dim, combiner, weights=None, **options):
    upstream = normal(rng, [len(offsets), dim], pool.dtype)
    with tf.GradientTape() as tape:
        tape.watch(pool)
        out, details = tso.hashed_embedding_bag(
            pool,
            ids,
            offsets,
            dim=dim,
            combiner=combiner,
            per_id_weights=weights,
            return_details=True,
            **options,
        )
    grad = tape.gradient(out, pool, upstream)
    expected_out, expected_grad, expected_details = reference.hashed_bag(
        to_numpy(pool), ids, offsets, to_numpy(upstream), combiner, weights, **options
    )
    assert out.dtype == grad.dtype == pool.dtype
    assert_close(out, expected_out)
    assert_close(grad, expected_grad)
    for name, expected in expected_details.items():
        np.testing.assert_array_equal(getattr(details, name), expected, name, strict=True)
    assert isinstance(grad, tf.IndexedSlices) == (pool.shape.rank == 2)
    if pool.shape.rank == 2:
        used = expected_details["max_indices" if combiner == "max" else "hashed_idx"]
        assert_names_rows(grad, used[used >= 0] // pool.shape[1])


def tiny_bag(ids, offsets=None, **options):
    """Ids 0 to 3 are [20, 10], [30, 20], [40, 30] and [10, 40]. Also the gradient of the sum."""
    out, (grad,) = value_and_gradients(
        lambda pool: tso.hashed_embedding_bag(pool, ids, offsets, dim=2, hash="linear", **options),
        [tf.constant([10.0, 20, 30, 40])],
    )
    return out.numpy().tolist(), grad.numpy().tolist()


@every_combiner
@pytest.mark.parametrize("hash", ["mix", "linear"])
def test_float32_equals_a_plain_loop_bit_for_bit(rng, combiner, hash):
    pool = normal(rng, [200], tf.float32)
    sizes = [1] * 100 if combiner == "single" else [*rng.integers(7, size=18), 256]
    ids, offsets = random_bags(rng, sizes)
    out = tso.hashed_embedding_bag(pool, ids, offsets, dim=200, combiner=combiner, hash=hash)
    expected, _, _ = reference.hashed_bag(
        pool.numpy(), ids, offsets, out.numpy(), combiner, hash=hash
    )
    # XLA divides by multiplying with a reciprocal.
    if forms.current != "xla" or combiner not in ("mean", "sqrtn"):
        np.testing.assert_array_equal(out, expected, strict=True)
    check_against_loop(rng, pool, ids, offsets, 200, combiner, hash=hash)


@every_float
@every_combiner
@pytest.mark.parametrize("rows", [5, 3000], ids=["crowded", "roomy"])
def test_matches_a_loop_at_awkward_widths(rng, dtype, combiner, rows):
    blocks = itertools.cycle([[], [2], [16], [1], [5], [40]])
    shapes = zip(WIDTHS * max(2, 6 // len(WIDTHS)), blocks, strict=False)
    for case, (dim, block) in affordable(rng, enumerate(shapes)):
        ids, offsets = random_bags(
            rng, [1] * 20 if combiner == "single" else rng.integers(6, size=9), high=8
        )
        weighted = combiner != "max" and case % 2
        check_against_loop(
            rng,
            normal(rng, [rows, *block], dtype),
            ids.astype(np.int32) - 3 if case % 3 else (ids - 3) * 2**60,
            offsets,
            dim,
            combiner,
            rng.integers(1, 64, size=len(ids)) / 16 if weighted else None,
            padding_id=0 if case % 4 < 2 else None,
            seed=case,
        )


@pytest.mark.parametrize("combiner", POOLING)
@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float64], ids=["bfloat16", "float64"])
@pytest.mark.parametrize("pool_shape", [[50], [40_000, 4]])
def test_long_bags_match_a_loop(rng, combiner, dtype, pool_shape):
    ids, offsets = random_bags(rng, [2, 1025, 0, 2048, 3300, 70], high=500)
    ids[3075:4200] = 0  # A whole chunk of padding.
    check_against_loop(rng, normal(rng, pool_shape, dtype), ids, offsets, 7, combiner, padding_id=0)


def test_a_gradient_summed_in_several_slabs_matches_numpy(rng):
    pool, upstream = normal(rng, [300, 4]), normal(rng, [5000, 16])
    ids = rng.integers(2**62, size=(5000, 20))
    _, details = tso.hashed_embedding_bag(pool, ids, dim=16, return_details=True)
    _, (grad,) = value_and_gradients(
        lambda pool: tso.hashed_embedding_bag(pool, ids, dim=16), [pool], upstream
    )
    shares = np.repeat(upstream, 20, axis=0).ravel()
    assert_close(grad, np.bincount(details.hashed_idx.numpy().ravel(), shares).reshape(300, 4))


@every_combiner
@pytest.mark.parametrize("pool_shape", [[7], [7, 2]])
def test_empty_input_gives_the_right_shape(rng, combiner, pool_shape):
    pool = normal(rng, pool_shape)
    check_against_loop(rng, pool, [], [], 3, combiner)
    check_against_loop(rng, pool, [4, 5], [0, 1], 0, combiner)
    check_against_loop(rng, pool, [4, 4], [0, 1], 3, combiner, padding_id=4)
    if combiner != "single":
        check_against_loop(rng, pool, [], [0, 0], 3, combiner)
        assert_equal(
            tso.hashed_embedding_bag(pool, [[], []], dim=3, combiner=combiner), np.zeros((2, 3))
        )


@pytest.mark.parametrize("combiner", POOLING)
def test_empty_bags_are_zero_and_take_no_gradient(combiner):
    assert tiny_bag([0], [0, 0, 1], combiner=combiner) == ([[0, 0], [20, 10], [0, 0]], [1, 1, 0, 0])


def test_padding_is_not_counted_in_the_mean():
    assert tiny_bag([[1, 0]], padding_id=0, combiner="mean") == ([[30, 20]], [0, 1, 1, 0])


def test_the_first_of_equal_values_takes_the_gradient_once():
    assert tiny_bag([[0, 0]], combiner="max") == ([[20, 10]], [1, 1, 0, 0])
    _, details = tso.hashed_embedding_bag(
        tf.ones([999]), np.arange(3000)[None], dim=5, combiner="max", return_details=True
    )
    assert_equal(details.max_indices, details.hashed_idx[:1])


@every_float
@pytest.mark.parametrize("dim", [1, 17])
def test_max_keeps_nan_infinity_and_sign(dtype, dim):
    # With 3 rows, the linear hash sends ids 0, 1 and 2 to different rows.
    rows = [reference.slot(id_, 0, 3, "linear") for id_ in range(3)]
    assert sorted(rows) == [0, 1, 2]
    cases = [([-1, -3, -2], -1), ([-np.inf] * 3, -np.inf)]
    cases += [(order, np.nan) for order in itertools.permutations([1, np.nan, 3])]
    for values, expected in cases:
        pool = np.zeros((3, dim))
        pool[rows] = np.array(values)[:, None]
        for ids in ([0, 1, 2], np.repeat([0, 1, 2], 1024)):
            out = tso.hashed_embedding_bag(
                tf.cast(pool, dtype), np.array([ids]), dim=dim, combiner="max", hash="linear"
            )
            assert_equal(out, np.full((1, dim), expected))


@pytest.mark.parametrize(("combiner", "weights"), [("mean", [1.0, -1.0]), ("sqrtn", [0.0, 0.0])])
def test_a_zero_divisor_gives_zero(combiner, weights):
    out, grads = value_and_gradients(
        lambda pool, weights: tso.hashed_embedding_bag(
            pool, [[1, 2]], dim=2, combiner=combiner, per_id_weights=weights
        ),
        [tf.ones([4]), tf.constant([weights])],
    )
    for result in (out, *grads):
        assert_equal(result, np.zeros(result.shape))


@every_float
@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("pool_shape", [[60], [30, 5]])
def test_weights_and_their_gradient_agree_with_embedding_lookup_sparse(
    rng, dtype, combiner, pool_shape
):
    pool, upstream = normal(rng, pool_shape, dtype), normal(rng, [4, 19], dtype)
    ids = tf.RaggedTensor.from_row_lengths(rng.integers(20, size=10), [3, 1, 4, 2])
    weights = tf.constant(rng.integers(1, 64, size=10) / 16)
    table = to_numpy(pool).ravel()[
        np.array([reference.positions(id_, pool_shape, 19) for id_ in range(20)])
    ]
    expected, (expected_grad,) = taped(
        lambda w: tf.nn.embedding_lookup_sparse(table, ids, ids.with_values(w), combiner),
        [weights],
        tf.cast(upstream, tf.float64),
    )
    out, (grad,) = value_and_gradients(
        lambda w: tso.hashed_embedding_bag(
            pool, ids, dim=19, combiner=combiner, per_id_weights=ids.with_values(w)
        ),
        [tf.cast(weights, dtype)],
        upstream,
    )
    assert_close(out, expected)
    assert_close(grad, to_numpy(expected_grad))


@every_combiner
@pytest.mark.parametrize("pool_shape", [[11], [500, 2]])
def test_three_derivatives_match_differences(rng, combiner, pool_shape):
    ids = np.array([[1, 0, 2], [0, 0, 0], [3, 3, 4]])
    inputs = [rng.normal(size=pool_shape)] + (
        [] if combiner == "max" else [rng.uniform(1, 2, ids.shape)]
    )
    assert_derivatives_match_differences(
        lambda pool, weights=None: tso.hashed_embedding_bag(
            pool, ids, dim=5, combiner=combiner, per_id_weights=weights, padding_id=0
        ),
        inputs,
        rng,
        order=3,
    )


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_a_variable_has_the_derivatives_of_a_tensor(rng, wrap):
    pool, weights = normal(rng, [9, 2]), tf.Variable(rng.uniform(1, 2, (2, 3)))

    def derivatives(pool):
        with tf.GradientTape() as outer:
            outer.watch(pool)
            _, first = value_and_gradients(
                lambda pool, w: tf.sin(
                    tso.hashed_embedding_bag(
                        pool, [[1, 2, 3], [4, 4, 5]], dim=3, combiner="mean", per_id_weights=w
                    )
                ),
                [pool, weights],
            )
            size = sum(tf.reduce_sum(tf.square(grad)) for grad in first)
        return first + outer.gradient(size, [pool, weights])

    for actual, expected in zip(
        wrap(derivatives)(tf.Variable(pool)), derivatives(pool), strict=True
    ):
        assert_close(actual, to_numpy(expected))


def test_a_lookup_in_a_graph_sees_the_writes_before_it_only():
    pool = tf.Variable([[1.0]])

    @tf.function
    def read_write_read():
        before = tso.hashed_embedding_bag(pool, [[0]], dim=1)
        pool.assign([[2.0]])
        return before, tso.hashed_embedding_bag(pool, [[0]], dim=1)

    assert_equal(read_write_read(), [[[1]], [[2]]])
    assert "ReadVariableOp" not in {
        op.type for op in read_write_read.get_concrete_function().graph.get_operations()
    }


@pytest.mark.parametrize("combiner", ["sum", "max"])
@pytest.mark.parametrize("make", [tf.Variable, tf.constant])
def test_the_gradient_passes_through_conditions_and_loops(rng, combiner, make):
    pool = make(rng.normal(size=(9, 2)))

    def lookup(pool, id_):
        return tf.reduce_sum(
            tf.sin(tso.hashed_embedding_bag(pool, [[id_]], dim=3, combiner=combiner))
        )

    def odd_ids(pool):
        total = tf.zeros([], tf.float64)
        for id_ in tf.range(4):
            if id_ % 2 == 1:
                total += lookup(pool, id_)
        return total

    @tf.function
    def gradient():
        with tf.GradientTape() as tape:
            tape.watch(pool)
            total = odd_ids(pool)
        return tape.gradient(total, pool)

    _, (expected,) = value_and_gradients(lambda pool: lookup(pool, 1) + lookup(pool, 3), [pool])
    assert_close(gradient(), to_numpy(expected))


@pytest.mark.native("the portable form sums as TensorFlow does")
def test_the_gradient_of_a_tiny_pool_stays_accurate():
    ids, upstream = np.arange(2 * 833).reshape(2, 833), tf.constant([[4.0] * 16, [-0.5] * 16])
    _, (grad,) = value_and_gradients(
        lambda pool: tso.hashed_embedding_bag(pool, ids, dim=16, combiner="mean"),
        [tf.ones([1])],
        upstream,
    )
    np.testing.assert_allclose(grad, [16 * 3.5], rtol=2e-5)


@pytest.mark.native("the portable form sums as TensorFlow does")
def test_the_gradient_of_a_very_frequent_id_stays_accurate():
    ids = np.zeros((200_000, 1), np.int64)
    _, (grad,) = value_and_gradients(
        lambda pool: tso.hashed_embedding_bag(pool, ids, dim=16),
        [tf.ones([1000])],
        tf.fill([len(ids), 16], 0.1),
    )
    hits = np.bincount(reference.positions(0, (1000,), 16), minlength=1000)
    np.testing.assert_allclose(grad, 20_000 * hits, rtol=1e-5)


@pytest.mark.parametrize("padding", [0, 4096], ids=["together", "far_apart"])
@pytest.mark.parametrize("dim", [1, 2])
def test_a_row_whose_gradient_cancels_to_a_subnormal_is_kept(dim, padding):
    tiny = np.finfo(np.float32).tiny
    ids, upstream = np.zeros((2 + padding, 1), np.int64), np.zeros((2 + padding, dim), np.float32)
    ids[[0, -1]], upstream[[0, -1]] = [[1], [2]], np.array([[tiny, 1], [-1.5 * tiny, 2]])[:, :dim]
    pool = tf.Variable(tf.ones([1, dim]))
    with tf.GradientTape() as tape:
        out = tso.hashed_embedding_bag(pool, ids, dim=dim, padding_id=0)
    grad = tape.gradient(out, pool, tf.constant(upstream))
    assert 0 in grad.indices
    np.testing.assert_allclose(tf.reshape(grad, [-1]), [0, 3][:dim], rtol=0, atol=tiny)
