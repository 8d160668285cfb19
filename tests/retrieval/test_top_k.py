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
    static_shapes,
    to_numpy,
    traced,
    value_and_gradients,
)

pytestmark = pytest.mark.op


def check_against_a_sort(rng, batch, count, width, k, dtype=tf.float32):
    """Small whole numbers give exact scores, and many ties."""
    queries, items = (rng.integers(-2, 3, (rows, width)) for rows in (batch, count))
    excluded = rng.integers(-1, count, (batch, count // 3 + 1))
    found = tso.top_k(tf.cast(queries, dtype), tf.cast(items, dtype), k, exclude=excluded)
    assert [each.dtype for each in found] == [dtype, tf.int64]
    for actual, expected in zip(found, reference.top_k(queries, items, k, excluded), strict=True):
        assert_equal(actual, expected)


@every_float
def test_the_best_come_first_and_of_equals_the_lower_index(rng, dtype):
    check_against_a_sort(rng, 70, 101, 8, 12, dtype)


@pytest.mark.parametrize("width", WIDTHS)
def test_any_width_will_do(rng, width):
    check_against_a_sort(rng, 3, 60, width, 5)


@pytest.mark.parametrize(
    "sizes",
    [(2, 9000, 3, 20), (4, 6, 2, 9), (0, 4, 3, 2), (3, 0, 3, 2), (3, 4, 0, 2), (3, 4, 2, 0)],
)
def test_the_items_may_be_many_too_few_or_none(rng, sizes):
    check_against_a_sort(rng, *sizes)


@pytest.mark.parametrize(
    "form", [list, tf.ragged.constant, lambda bags: tf.ragged.constant(bags).to_sparse()]
)
def test_exclusions_come_as_bags_in_any_form(form):
    items, bags = [[1.0], [3.0], [3.0], [2.0]], form([[1], [], [2, -1, 1, 1]])
    assert_equal(tso.top_k([[1.0]] * 3, items, 2, exclude=bags)[1], [[2, 3], [1, 2], [3, 0]])


def test_a_real_infinity_is_a_score():
    scores, indices = tso.top_k([[1.0]], [[0.0], [-np.inf], [np.inf]], 3, exclude=[[0]])
    assert_equal(scores, [[np.inf, -np.inf, -np.inf]])
    assert_equal(indices, [[2, 1, -1]])


def test_scores_have_gradients_and_empty_places_have_none(rng):
    queries, items, upstream = normal(rng, [2, 3]), normal(rng, [3, 3]), normal(rng, [2, 3])
    _, (of_queries, of_items) = value_and_gradients(
        lambda *x: tso.top_k(*x, 3, exclude=[[0], [-1]])[0], [queries, items], upstream
    )
    _, indices = reference.top_k(to_numpy(queries), to_numpy(items), 3, [[0], []])
    weights = np.einsum("bk,bkn->bn", upstream, indices[..., None] == np.arange(3))
    assert_close(of_queries, weights @ items.numpy())
    assert_close(tf.convert_to_tensor(of_items), weights.T @ queries.numpy())
    assert_derivatives_match_differences(lambda *x: tso.top_k(*x, 2)[0], [queries, items], rng)


def test_sizes_may_be_unknown_and_known_ones_are_kept(rng):
    queries, items, excluded = normal(rng, [3, 2]), normal(rng, [9, 2]), [[1], [2], [3]]
    _, indices = traced(lambda q, i, e: tso.top_k(q, i, 4, exclude=e), queries, items, excluded)
    assert_equal(indices, reference.top_k(to_numpy(queries), to_numpy(items), 4, excluded)[1])
    specs = tf.TensorSpec([3, None]), tf.TensorSpec([None, 2])
    assert static_shapes(lambda *x: tso.top_k(*x, 7), *specs) == [[3, 7]] * 2


@pytest.mark.parametrize(
    ("items", "exclude", "text"),
    [
        ([[1.0], [np.inf]], None, "the score of `queries[1]` and `items[1]` is NaN"),
        ([[1.0]], [[0]], "`exclude` must have a bag for each of 2 queries"),
    ],
)
def test_bad_input_is_named(items, exclude, text):
    with invalid(text):
        tso.top_k(tf.constant([[1.0], [0.0]]), items, 1, exclude=exclude)


def test_an_exclusion_that_is_no_row_is_refused():
    with invalid("is not in [-1, 1)"):
        tso.top_k([[1.0], [0.0]], [[1.0]], 1, exclude=np.array([[0], [1]]))
