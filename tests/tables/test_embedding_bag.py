import contextlib

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    WIDTHS,
    assert_close,
    assert_derivatives_match_differences,
    assert_equal,
    assert_names_rows,
    every_float,
    invalid,
    normal,
    raises,
    static_shapes,
    taped,
    to_numpy,
    traced,
    value_and_gradients,
)

pytestmark = pytest.mark.op

every_combiner = pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn", "max", "single"])


@every_float
@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("rows", [4, 500], ids=["crowded", "roomy"])
def test_agrees_with_embedding_lookup_sparse(rng, dtype, combiner, rows):
    for width in WIDTHS:
        table, upstream = normal(rng, [rows, width], dtype), normal(rng, [4, width], dtype)
        ids = tf.RaggedTensor.from_row_lengths(rng.integers(rows, size=12), [3, 1, 6, 2])
        weights = tf.constant(rng.integers(1, 64, size=12) / 16)
        expected, expected_grads = taped(
            lambda table, w, ids=ids: tf.nn.embedding_lookup_sparse(
                table, ids, ids.with_values(w), combiner
            ),
            [tf.cast(table, tf.float64), weights],
            tf.cast(upstream, tf.float64),
        )
        out, grads = value_and_gradients(
            lambda table, w, ids=ids: tso.embedding_bag(
                table, ids, combiner=combiner, per_id_weights=ids.with_values(w)
            ),
            [table, tf.cast(weights, dtype)],
            upstream,
        )
        for actual, wanted in zip([out, *grads], [expected, *expected_grads], strict=True):
            assert_close(actual, to_numpy(wanted))
        assert_names_rows(grads[0], ids.values)


@pytest.mark.parametrize("combiner", ["mean", "sqrtn"])
@pytest.mark.parametrize(
    "form", [contextlib.nullcontext, tso.portable], ids=["default", "portable"]
)
def test_a_lone_weight_has_no_effect_and_no_gradient(rng, combiner, form):
    table, upstream = normal(rng, [50, 17], tf.float32), normal(rng, [50, 17], tf.float32)
    weights = tf.constant(rng.uniform(0.01, 0.1, [50, 1]), tf.float32)
    ids = np.arange(50)[:, None]
    with form():
        out, (grad,) = taped(
            lambda w: tso.embedding_bag(table, ids, combiner=combiner, per_id_weights=w),
            [weights],
            upstream,
        )
    assert_close(out, to_numpy(table))
    assert_close(grad, np.zeros([50, 1]))


@every_float
@pytest.mark.parametrize("padding_id", [-1, 2, 2**40])
def test_max_and_single_match_numpy_with_padding_anywhere(rng, dtype, padding_id):
    table = tf.Variable(normal(rng, [5, 19], dtype))
    rows, zeros = to_numpy(table), np.zeros(19)
    ids = [[4, padding_id, 0], [padding_id] * 3]
    assert_equal(
        tso.embedding_bag(table, ids, combiner="max", padding_id=padding_id),
        [rows[[4, 0]].max(axis=0), zeros],
    )
    assert_equal(
        tso.embedding_bag(table, ids, combiner="single", padding_id=padding_id),
        [[rows[4], zeros, rows[0]], [zeros] * 3],
    )


@every_combiner
def test_three_derivatives_match_differences(rng, combiner):
    ids = np.array([[1, -1, 2], [-1, -1, -1], [3, 3, 4]])
    inputs = [rng.normal(size=(6, 5))] + (
        [] if combiner == "max" else [rng.uniform(1, 2, ids.shape)]
    )
    assert_derivatives_match_differences(
        lambda table, w=None: tso.embedding_bag(
            table, ids, combiner=combiner, per_id_weights=w, padding_id=-1
        ),
        inputs,
        rng,
        order=3,
    )


@every_combiner
@pytest.mark.parametrize(
    ("shape", "ids"), [((3, 2), []), ((0, 2), []), ((0, 2), [-1]), ((3, 0), [1]), ((0, 0), [-1])]
)
def test_empty_input_gives_the_right_shape(combiner, shape, ids):
    out, (grad,) = value_and_gradients(
        lambda table: tso.embedding_bag(
            table, ids, range(len(ids)), combiner=combiner, padding_id=-1
        ),
        [tf.ones(shape)],
    )
    assert_equal(out, np.zeros((len(ids), shape[1])))
    assert_equal(grad, np.zeros(shape))


@every_combiner
def test_runs_in_a_graph_that_does_not_know_the_width(rng, combiner):
    def run(table, ids):
        out, (grad,) = value_and_gradients(
            lambda table: tf.sin(tso.embedding_bag(table, ids, combiner=combiner)), [table]
        )
        return out, grad

    inputs = normal(rng, [6, 3]), rng.integers(6, size=(4, 2))
    for actual, expected in zip(traced(run, *inputs), run(*inputs), strict=True):
        assert_close(actual, to_numpy(expected))


@pytest.mark.parametrize("width", [3, None])
def test_static_shapes_are_kept(width):
    assert static_shapes(
        tso.embedding_bag, tf.TensorSpec([None, width]), tf.TensorSpec([4, None], tf.int32)
    ) == [[4, width]]


@every_combiner
@pytest.mark.parametrize("bad", [3, -1, 2**32])
def test_an_id_outside_the_table_is_named(combiner, bad):
    with invalid(f"`ids[1]` = {bad} is not in [0, 3)"):
        tso.embedding_bag(tf.ones([3, 2]), [[0, bad]], combiner=combiner, padding_id=7)


def test_python_refuses_what_it_can_see():
    with raises(ValueError, "`table` must have rank 2"):
        tso.embedding_bag([1.0], [[0]])
    with raises(TypeError, "`ids` must be integers, but is string"):
        tso.embedding_bag([[1.0]], [["a"]])
