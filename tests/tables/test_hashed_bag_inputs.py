"""The forms in which the hashed bag takes its input, and what it refuses."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    assert_close,
    assert_equal,
    invalid,
    raises,
    static_shapes,
    to_numpy,
    traced,
    value_and_gradients,
)

pytestmark = pytest.mark.op

POOL = np.random.default_rng(0).normal(size=(50, 2))
BAGS = [[3, 4, 5], [], [-6], []]
WEIGHTS = [[1.0, 2.0, 3.0], [], [4.0], []]


def bag(ids, offsets=None, **options):
    return tso.hashed_embedding_bag(
        **{"weights": POOL, "dim": 3} | options, ids=ids, offsets=offsets
    )


def shuffled_sparse(rows):
    sparse = tf.ragged.constant(rows).to_sparse()
    return tf.SparseTensor(sparse.indices[::-1], sparse.values[::-1], sparse.dense_shape)


@pytest.mark.parametrize("combiner", ["sum", "MEAN", "sqrtn", "max"])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize(
    "form",
    [tf.ragged.constant, shuffled_sparse, lambda rows: tf.ragged.constant(rows).to_tensor()],
    ids=["ragged", "sparse", "padded"],
)
def test_every_form_gives_what_offsets_give(combiner, wrap, form):
    weighted = combiner != "max"
    expected = bag(
        [3, 4, 5, -6],
        [0, 3, 3, 4],
        combiner=combiner,
        per_id_weights=[1, 2, 3, 4] if weighted else None,
    )
    out = wrap(lambda ids, w: bag(ids, combiner=combiner, per_id_weights=w, padding_id=0))(
        form(BAGS), form(WEIGHTS) if weighted else None
    )
    assert_equal(out, expected)


def test_leading_axes_are_kept(rng):
    ids = rng.integers(99, size=(2, 3, 4))
    assert_equal(bag(ids), bag(ids.reshape(6, 4)).numpy().reshape(2, 3, 3))
    assert_equal(bag(ids[0, 0]), bag(ids)[0, 0])
    nested = bag(tf.ragged.constant([BAGS[:1], BAGS[1:]]))
    assert_equal(nested.row_lengths(), [1, 3])
    assert_equal(nested.values, bag(tf.ragged.constant(BAGS)))
    assert_equal(bag(tf.RaggedTensor.from_row_lengths(ids[0], [2, 1])).values, bag(ids[0]))


def test_single_adds_an_axis_to_every_form():
    padded = tf.ragged.constant(BAGS).to_tensor()
    expected = bag(padded[..., None], padding_id=0)
    assert_equal(bag(padded, combiner="single", padding_id=0), expected)
    assert_equal(bag(tf.ragged.constant(BAGS), combiner="single").to_tensor(), expected)
    assert_equal(bag(shuffled_sparse(BAGS), combiner="single"), expected)
    assert_equal(bag(3, combiner="single"), expected[0, 0])


def test_strings_are_hashed_to_ids_first():
    words = [["red", "", "shoe"], ["", "", "ünï"]]
    ids = tf.strings.to_hash_bucket_fast(words, 2**63 - 1)
    expected = bag(ids, combiner="mean", padding_id=ids[0, 1])
    assert_equal(bag(words, combiner="mean", padding_id=""), expected)
    assert_equal(bag(tf.ragged.constant([["red", "shoe"], ["ünï"]]), combiner="mean"), expected)


def test_a_flat_pool_is_a_pool_of_one_column():
    assert_equal(bag([[1, 2]], weights=POOL.ravel()), bag([[1, 2]], weights=POOL.reshape(-1, 1)))


@pytest.mark.parametrize("make", [tf.Variable, lambda pool: keras.Variable(pool, dtype="float64")])
def test_variables_are_watched_and_get_sparse_gradients(make):
    pool = make(POOL)
    with tf.GradientTape() as tape:
        out = bag([[1, 2]], weights=pool)
    assert_equal(out, bag([[1, 2]]))
    assert isinstance(tape.gradient(out, pool), tf.IndexedSlices)


@pytest.mark.parametrize("known_rank", [True, False])
@pytest.mark.parametrize("pool", [POOL, POOL.ravel()], ids=["blocks", "flat"])
def test_runs_in_a_graph_of_unknown_sizes(known_rank, pool):
    def run(pool, ids, offsets, weights):
        out, grads = value_and_gradients(
            lambda pool, w: tf.sin(
                bag(ids, offsets, weights=pool, combiner="sqrtn", per_id_weights=w)
            ),
            [pool, weights],
        )
        return out, *grads

    inputs = [tf.constant(value) for value in (pool, [3, 4, 5], [0, 2], np.array([1.0, 2, 3]))]
    for actual, expected in zip(
        traced(run, *inputs, known_rank=known_rank), run(*inputs), strict=True
    ):
        assert_close(actual, to_numpy(expected))


def test_static_shapes_are_kept():
    def shapes(*specs, **options):
        return static_shapes(lambda *inputs: bag(*inputs, **options), *specs)

    assert shapes(tf.TensorSpec([None, 4, None], tf.int64)) == [[None, 4, 3]]
    assert shapes(tf.TensorSpec([None, 4], tf.string), combiner="single") == [[None, 4, 3]]
    assert shapes(tf.RaggedTensorSpec([4, None], tf.int64)) == [[4, 3]]
    assert shapes(tf.SparseTensorSpec([4, None], tf.int64)) == [[4, 3]]
    assert shapes(
        tf.TensorSpec([9], tf.int64),
        tf.TensorSpec([4], tf.int32),
        combiner="max",
        return_details=True,
    ) == [[4, 3], [9], [4], [9, 3], [4, 3]]


@pytest.mark.parametrize(
    ("offsets", "combiner", "message"),
    [
        ([0, 2, 1], "sum", "`offsets[2]` = 1 is less than `offsets[1]` = 2"),
        ([1, 2], "max", "`offsets[0]` = 1 must be 0"),
        ([0, 3], "mean", "`offsets[1]` = 3 is not in [0, 3)"),
        ([0, 2**32], "sum", "`offsets[1]` = 4294967296 is not in [0, 3)"),
        ([], "sum", "`offsets` is empty, so the 2 `ids` belong to no bag"),
        ([0], "single", "the bag at `offsets[0]` = 0 holds 2"),
        ([0, 1, 2], "single", "the bag at `offsets[2]` = 2 holds 0"),
    ],
)
def test_bad_offsets_are_named(offsets, combiner, message):
    with invalid(message):
        bag([0, 1], offsets, combiner=combiner)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"ids": [[1.0]]}, TypeError, 'dtype="int64"'),
        ({"ids": tf.ragged.constant([[1.0]])}, TypeError, 'dtype="int64"'),
        ({"ids": 1}, ValueError, "`ids` must have rank 1 or more"),
        ({"offsets": [0]}, ValueError, "`ids` must have rank 1"),
        (
            {"ids": tf.ragged.constant([[1]]), "offsets": [0]},
            ValueError,
            "`offsets` cannot be used with ragged",
        ),
        ({"weights": []}, ValueError, "not be empty"),
        ({"weights": np.ones((3, 0))}, ValueError, "not be empty"),
        ({"weights": np.ones((3, 1, 1))}, ValueError, "[M] or [rows, block]"),
        ({"weights": tf.Variable([1])}, TypeError, "`weights` must be float16"),
        ({"dim": -1}, ValueError, "`dim` = -1"),
        ({"dim": 2.0}, TypeError, "`dim` must be an integer"),
        ({"combiner": "min"}, ValueError, "'sum', 'mean', 'sqrtn', 'max', 'single'"),
        ({"hash": "md5"}, ValueError, "'mix', 'linear'"),
        ({"hash": "linear", "seed": 1}, ValueError, "`seed` = 1 must be 0"),
        ({"padding_id": 0.5}, TypeError, "`padding_id` must be integers"),
        ({"padding_id": 2**64}, ValueError, "`padding_id` = 18446744073709551616"),
        (
            {"per_id_weights": [[1.0]], "combiner": "max"},
            ValueError,
            'cannot be used with combiner "max"',
        ),
        ({"per_id_weights": [1.0]}, ValueError, "`per_id_weights` must have shape (1, 1)"),
        ({"per_id_weights": tf.ragged.constant([[1.0]])}, TypeError, "must be dense like `ids`"),
    ],
)
def test_python_refuses_what_it_can_see(change, error, message):
    with raises(error, message):
        bag(**{"ids": [[1]]} | change)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize("form", [tf.ragged.constant, shuffled_sparse], ids=["ragged", "sparse"])
def test_weights_in_another_layout_are_refused(wrap, form):
    for weights in ([[1.0], [2.0, 3.0]], [[1.0, 2.0], [], [3.0]]):
        with invalid("`per_id_weights` must have the"):
            wrap(lambda ids, w: bag(ids, per_id_weights=w))(form([[1, 2], [3]]), form(weights))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize("splits", [[0, 1, 2], [0, 1, 4], [0, 2, -7], [1, 2, 3], [0]])
def test_row_splits_must_span_the_ids(wrap, splits):
    ids = tf.RaggedTensor.from_row_splits([1, 2, 3], splits, validate=False)
    with invalid("`ids.row_splits` must run from 0 to 3"):
        wrap(bag)(ids)


def test_a_sparse_id_outside_its_shape_is_refused():
    with invalid("`ids.indices[1, 0]` = 2 is outside [2"):
        bag(tf.SparseTensor([[0, 0], [2, 0]], [5, 6], [2, 1]))


def test_ragged_and_sparse_bags_may_be_empty():
    assert_equal(bag(tf.ragged.constant([[], []])), np.zeros((2, 3)))
    assert bag(shuffled_sparse(BAGS), combiner="single", dim=0).shape == [4, 3, 0]
