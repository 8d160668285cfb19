"""A list of row shards gives what the whole table gives."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.distribute.sharded_variable import ShardedVariable

import tf_sparse_ops as tso
from tests.support import (
    assert_close,
    assert_derivatives_match_differences,
    assert_equal,
    assert_names_rows,
    invalid,
    normal,
    raises,
    reloaded,
    static_shapes,
    to_numpy,
    traced,
    value_and_gradients,
)
from tests.tables import reference
from tf_sparse_ops.layers import EmbeddingBag, HashedEmbeddingBag, HashedFields

pytestmark = pytest.mark.op

every_combiner = pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn", "max", "single"])
SIZES = [7, 0, 30, 3]


def joined(gradients):
    return tf.concat([tf.convert_to_tensor(gradient) for gradient in gradients], axis=0)


@every_combiner
@pytest.mark.parametrize(
    ("row_shape", "dtype", "hash"),
    [([3], tf.float32, "mix"), ([], tf.float64, "linear"), ([2], tf.bfloat16, "mix")],
    ids=["blocks", "flat", "bfloat16"],
)
def test_a_hashed_bag_matches_a_loop(rng, combiner, row_shape, dtype, hash):
    pool, ids = normal(rng, [40, *row_shape], dtype), rng.integers(-3, 3, size=12) * 2**40
    offsets = np.arange(12) if combiner == "single" else np.array([0, 5, 5, 6])
    weights = None if combiner == "max" else rng.integers(1, 64, size=12) / 16
    upstream, options = normal(rng, [len(offsets), 5], dtype), {"padding_id": 0, "hash": hash}
    shards = [tf.Variable(shard) for shard in tf.split(pool, SIZES)]
    with tf.GradientTape() as tape:
        out, details = tso.hashed_embedding_bag(
            shards,
            ids,
            offsets,
            dim=5,
            combiner=combiner,
            per_id_weights=weights,
            return_details=True,
            **options,
        )
    grads = tape.gradient(out, shards, upstream)
    expected_out, expected_grad, expected_details = reference.hashed_bag(
        to_numpy(pool), ids, offsets, to_numpy(upstream), combiner, weights, **options
    )
    assert_close(out, expected_out)
    assert_close(joined(grads), expected_grad)
    for name, expected in expected_details.items():
        np.testing.assert_array_equal(getattr(details, name), expected, name, strict=True)
    if row_shape:
        used = expected_details["max_indices" if combiner == "max" else "hashed_idx"]
        rows = used[used >= 0] // row_shape[0]
        assert_names_rows(grads[2], rows[(rows >= 7) & (rows < 37)] - 7)


@every_combiner
def test_a_plain_bag_in_a_graph_of_unknown_sizes_matches_the_whole_table(rng, combiner):
    def run(ids, *shards):
        return value_and_gradients(
            lambda *shards: tso.embedding_bag(shards, ids, combiner=combiner, padding_id=99),
            list(shards),
            upstream,
        )

    table, ids = normal(rng, [40, 3]), np.array([[39, 99, 0], [99, 99, 99], [7, 6, 7]])
    upstream = normal(rng, [3, 3, 3] if combiner == "single" else [3, 3])
    (out, grads), (expected, (expected_grad,)) = (
        traced(run, ids, *tf.split(table, SIZES)),
        run(ids, table),
    )
    assert_close(out, to_numpy(expected))
    assert_close(joined(grads), to_numpy(expected_grad))


@pytest.mark.parametrize("combiner", ["mean", "max"])
def test_second_derivatives_match_differences(rng, combiner):
    ids = np.array([[1, 0, 2], [3, 3, 4]])
    inputs = [rng.normal(size=(2, 2)), rng.normal(size=(3, 2))]
    inputs += [] if combiner == "max" else [rng.uniform(1, 2, ids.shape)]
    assert_derivatives_match_differences(
        lambda first, second, weights=None: tso.hashed_embedding_bag(
            [first, second], ids, dim=3, combiner=combiner, per_id_weights=weights, padding_id=0
        ),
        inputs,
        rng,
    )


@every_combiner
@pytest.mark.parametrize(("ids", "dim"), [([], 3), ([-1], 3), ([5], 0)])
def test_empty_input_gives_the_right_shape(combiner, ids, dim):
    out, grads = value_and_gradients(
        lambda *shards: tso.hashed_embedding_bag(
            shards, ids, range(len(ids)), dim=dim, combiner=combiner, padding_id=-1
        ),
        [tf.ones([2, 2]), tf.ones([3, 2])],
    )
    assert_equal(out, np.zeros((len(ids), dim)))
    assert_equal(joined(grads), np.zeros((5, 2)))


def test_static_shapes_are_kept():
    def bags(first, second, ids):
        return tso.embedding_bag([first, second], ids), tso.hashed_embedding_bag(
            [first, second], ids, dim=5, combiner="max"
        )

    shard, ids = tf.TensorSpec([None, 3]), tf.TensorSpec([4, None], tf.int32)
    assert static_shapes(bags, shard, shard, ids) == [[4, 3], [4, 5]]


def test_a_list_of_rows_is_no_list_of_shards_but_a_partitioned_variable_is():
    assert_equal(tso.embedding_bag([tf.ones([2]), tf.zeros([2])], [[0, 0, 1]]), [[2, 2]])
    parts = [tf.Variable([[1.0]]), tf.Variable([[10.0]])]
    with tf.GradientTape() as tape:
        out = tso.embedding_bag(ShardedVariable(parts), [[1, 1, 0]])
    assert_equal(out, [[21]])
    assert all(isinstance(grad, tf.IndexedSlices) for grad in tape.gradient(out, parts))


def test_bad_input_is_named():
    first = tf.ones([2, 3])
    with raises(ValueError, "`table[1]` must have shape (None, 3), but has shape (2, 4)"):
        tso.embedding_bag([first, tf.ones([2, 4])], [[0]])
    with raises(TypeError, "`weights[1]` must be float32, but is float64"):
        tso.hashed_embedding_bag([first, tf.ones([2, 3], tf.float64)], [[0]], dim=1)
    with raises(ValueError, "not be empty"):
        tso.hashed_embedding_bag([first[:0], first[:0]], [[0]], dim=1)
    with raises(ValueError, "`num_shards` = 5 is not in [1, 4]"):
        EmbeddingBag(4, 2, num_shards=5)
    for call in (lambda function, ids: function(ids), traced):
        with invalid("`ids[1]` = 4 is not in [0, 4)"):
            call(lambda ids: tso.embedding_bag([first, first], ids), [[0, 4]])


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: EmbeddingBag(50, 4, "mean", 0, **options),
        lambda **options: HashedEmbeddingBag(200, 4, "max", 4, **options),
        lambda **options: HashedFields(200, 6, block_size=4, **options),
    ],
    ids=["plain", "hashed", "fields"],
)
def test_a_layer_trains_as_it_would_whole_and_is_saved(rng, tmp_path, make):
    start = keras.initializers.Constant(rng.normal(size=(50, 4)).astype(np.float32))
    ids, models = rng.integers(20, size=(8, 3)), []
    for num_shards in (1, 3):
        layer = make(num_shards=num_shards, embeddings_initializer=start)
        models.append(keras.Sequential([keras.Input([3], dtype="int64"), layer]))
        models[-1].compile(tso.optimizers.Ftrl(0.5), "mse")
        models[-1].fit(ids, np.ones(models[-1](ids).shape), 4, shuffle=False, verbose=0)
    whole, sharded = models
    assert [weight.shape[0] for weight in sharded.weights] == [16, 17, 17]
    assert sharded.weights[2].path.endswith("/shard_2/embeddings")
    assert_close(joined(sharded.weights), to_numpy(whole.weights[0]))
    assert_equal(reloaded(sharded, tmp_path)(ids), sharded(ids))


@pytest.mark.parametrize("seed", [None, 1])
def test_shards_start_unlike_each_other_and_a_seed_repeats_them(seed):
    def shards():
        start = keras.initializers.RandomNormal(seed=seed)
        layer = EmbeddingBag(8, 4, embeddings_initializer=start, num_shards=2)
        layer.build()
        return layer.get_weights()

    first, again = shards(), shards()
    assert not np.any(first[0] == first[1])
    assert np.array_equal(first, again) == (seed is not None)
