import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.ranking import reference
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


def shuffled_pages(rng, count):
    sizes = rng.integers(1, 5, size=count)
    pages = np.repeat(rng.permutation(count) * 2**33 - 5, sizes)
    ranks = np.concatenate([rng.permutation(size) + 1 for size in sizes])
    order = rng.permutation(len(pages))
    return pages[order], ranks[order]


def arbitrary_table(rng, items, max_rank):
    """Ranks in any pair and repeated, any neighbours, and nonsense where a pair is absent."""
    table = rng.integers(-1, max_rank + 1, size=(items, 2 * max_rank + 1))
    used = (table[:, :1] >= 1) & (table[:, 1::2] >= 1)
    table[:, 2::2] = np.where(used, rng.integers(max(items, 1), size=used.shape), 2**40)
    return table


def check_against_loop(rng, table, features, units, dtype, max_size=0):
    items, max_rank = len(table), table.shape[1] // 2
    x, upstream = normal(rng, [items, features], dtype), normal(rng, [items, units], dtype)
    param = normal(rng, [max_rank**2 * features, units], dtype)
    out, grads = value_and_gradients(
        lambda x, param: tso.rank_attention(x, table, param), [x, param], upstream
    )
    *expected, gathered = reference.rank_attention(
        to_numpy(x), table, to_numpy(param), to_numpy(upstream)
    )
    for actual, wanted in zip([out, *grads], expected, strict=True):
        assert actual.dtype == dtype
        assert_close(actual, wanted)

    same, details = tso.rank_attention(
        x, table, param, max_rank, max_size=max_size, return_details=True
    )
    padding = [(0, max(max_size - items, 0)), (0, 0)]
    assert_equal(same, to_numpy(out))
    assert_equal(details.input_help, np.pad(gathered, padding))
    assert_equal(details.ins_rank, np.pad(table[:, :1], padding, constant_values=-1))
    assert details.ins_rank.dtype == dtype


def test_a_hundred_shuffled_pages_match_a_loop(rng):
    table = tso.make_rank_offset(*shuffled_pages(rng, 100), 3).numpy()
    check_against_loop(rng, table, 10, 15, tf.float64, max_size=700)


@every_float
def test_matches_a_loop_at_awkward_widths(rng, dtype):
    for case, (features, units) in enumerate(zip(WIDTHS, rng.permutation(WIDTHS), strict=True)):
        check_against_loop(
            rng,
            arbitrary_table(rng, [5, 600][case % 2], case % 4 + 1),
            features,
            units,
            dtype,
            max_size=9,
        )


@pytest.mark.parametrize(("items", "features", "units"), [(0, 3, 2), (4, 0, 2), (4, 3, 0)])
def test_empty_input_gives_the_right_shape(rng, items, features, units):
    check_against_loop(rng, arbitrary_table(rng, items, 2), features, units, tf.float32)


def test_the_rank_in_a_pair_picks_the_block_and_not_its_place():
    out, (x_grad, param_grad) = value_and_gradients(
        lambda x, param: tso.rank_attention(x, [[1, 2, 0, -1, -1]], param),
        [tf.constant([[3.0]]), tf.constant([[10.0], [20], [30], [40]])],
    )
    assert_equal(out, [[60]])
    assert_equal(x_grad, [[20]])
    assert_equal(param_grad, [[0], [3], [0], [0]])


def test_nan_stays_where_it_is_used():
    x, param = [[np.nan], [2.0]], [[3.0], [np.nan], [np.nan], [np.nan]]
    out, (x_grad, param_grad) = value_and_gradients(
        lambda x, param: tso.rank_attention(x, [[-1, 1, 0, 2, 0], [1, 1, 1, 0, 0]], param),
        [tf.constant(x), tf.constant(param)],
        tf.constant([[np.nan], [5.0]]),
    )
    assert_equal(out, [[0], [6]])
    assert_equal(x_grad, [[0], [15]])
    assert_equal(param_grad, [[10], [0], [0], [0]])


def test_three_derivatives_match_differences(rng):
    table = arbitrary_table(rng, 9, 2)

    def with_details(x, param):
        out, details = tso.rank_attention(x, table, param, return_details=True)
        return tf.concat([out, details.input_help], axis=1)

    assert_derivatives_match_differences(
        with_details, [rng.normal(size=(9, 3)), rng.normal(size=(12, 2))], rng, order=3
    )


@pytest.mark.parametrize("known_rank", [True, False])
def test_runs_in_a_graph_of_unknown_sizes(rng, known_rank):
    def run(x, table, param):
        out, grads = value_and_gradients(
            lambda x, param: tf.sin(tso.rank_attention(x, table, param)), [x, param]
        )
        return (
            out,
            *grads,
            *tso.rank_attention(x, table, param, max_size=11, return_details=True)[1],
        )

    inputs = normal(rng, [9, 3]), arbitrary_table(rng, 9, 2), normal(rng, [12, 2])
    for actual, expected in zip(
        traced(run, *inputs, known_rank=known_rank), run(*inputs), strict=True
    ):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("x_rows", "table_rows", "rows", "padded"),
    [(5, None, 5, 8), (None, 5, 5, 8), (None, None, None, None)],
)
def test_static_shapes_are_kept(x_rows, table_rows, rows, padded):
    shapes = static_shapes(
        lambda *inputs: tso.rank_attention(*inputs, max_size=8, return_details=True),
        tf.TensorSpec([x_rows, 3]),
        tf.TensorSpec([table_rows, 5], tf.int32),
        tf.TensorSpec([None, 7]),
    )
    assert shapes == [[rows, 7], [padded, 6], [padded, 1]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([3, -1, -1, -1, -1], "`rank_offset[1, 0]` = 3 is a rank above `max_rank` = 2"),
        ([1, 1, 0, 2**32 + 1, 0], "`rank_offset[1, 3]` = 4294967297 is a rank above"),
        ([1, 1, 2, -1, -1], "`rank_offset[1, 2]` = 2 is not in [0, 2)"),
        ([1, 1, 0, 2, -1], "`rank_offset[1, 4]` = -1 is not in [0, 2)"),
    ],
)
def test_a_bad_entry_is_named(row, message):
    with invalid(message):
        tso.rank_attention(tf.ones([2, 1]), [[-1] * 5, row], tf.ones([4, 1]))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"max_rank": 2}, ValueError, "`max_rank` = 2 does not match"),
        ({"max_size": -1}, ValueError, "`max_size` = -1"),
        ({"max_size": 2**31 - 1, "return_details": True}, ValueError, "`max_size` = 2147483647"),
        ({"x": [1.0]}, ValueError, "`x` must have rank 2"),
        ({"rank_offset": [[1, 1]]}, ValueError, "2 * max_rank + 1 columns"),
        ({"rank_offset": [[1, 1, 0]] * 2}, ValueError, "`rank_offset` must have shape (1, None)"),
        ({"rank_param": [[1.0], [1.0]]}, ValueError, "`rank_param` must have shape (1, None)"),
        ({"rank_param": tf.ones([1, 1], tf.float64)}, TypeError, "`rank_param` must be float32"),
    ],
)
def test_python_refuses_what_it_can_see(change, error, message):
    with raises(error, message):
        tso.rank_attention(
            **{"x": [[1.0]], "rank_offset": [[1, 1, 0]], "rank_param": [[1.0]]} | change
        )


def test_a_graph_refuses_another_max_rank():
    with invalid("`max_rank` = 2 does not match"):
        traced(lambda *inputs: tso.rank_attention(*inputs, 2), [[1.0]], [[1, 1, 0]], [[1.0]])


@pytest.mark.parametrize("max_rank", [1, 3, 6])
def test_make_rank_offset_matches_a_loop(rng, max_rank):
    pages, ranks = shuffled_pages(rng, 60)
    ranks[::7] = 0
    expected = reference.rank_offset(pages, ranks, max_rank).astype(np.int32)
    for page_ids in (pages, pages.astype(str)):
        np.testing.assert_array_equal(
            tso.make_rank_offset(page_ids, ranks, max_rank), expected, strict=True
        )
    assert tso.make_rank_offset([], [], max_rank).shape == [0, 2 * max_rank + 1]


def test_make_rank_offset_works_in_tf_data():
    dataset = tf.data.Dataset.from_tensor_slices(([4, 4, 5], [2, 1, 1])).batch(2)
    tables = dataset.map(lambda pages, ranks: tso.make_rank_offset(pages, ranks, 2))
    assert tables.element_spec.shape.as_list() == [None, 5]
    assert [table.numpy().tolist() for table in tables] == [
        [[2, 1, 1, 2, 0], [1, 1, 1, 2, 0]],
        [[1, 1, 0, -1, -1]],
    ]


def test_a_rank_may_repeat_on_a_page_only_if_it_is_left_out():
    assert_equal(tso.make_rank_offset([7, 7], [3, 3], 2), np.full((2, 5), -1))
    with invalid("`ranks[2]` = 2 repeats `ranks[0]` on the same page"):
        tso.make_rank_offset([7, 8, 7], [2, 2, 2], 2)
