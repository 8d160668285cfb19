"""The step that takes a table at a time has the bits of the engine's."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support import assert_equal, invalid, to_numpy
from tf_sparse_ops import Feature, Table, optimizers
from tf_sparse_ops._src import fast_paths
from tf_sparse_ops.layers import EmbeddingCollection

pytestmark = [pytest.mark.op, pytest.mark.native("it is a path inside the kernels")]

TABLES = {
    "tiny": Table(1, 1),
    "sharded": Table(5000, 17, num_shards=3),
    "hashed": Table(70_000, 64, ids="hash"),
    "skipping": Table(40, 163, unknown="skip"),
    "middling": Table(5000, 32),
    "wide": Table(5000, 128),
    "frozen": Table(9, 2, trainable=False),
    "dynamic": Table(5000, 16, ids="dynamic", admit_after=2),
}
FEATURES = {
    "zeros": "tiny",
    "one": "sharded",
    "mean": Feature("sharded", "mean", padding_id=1, input="ragged"),
    "each": Feature("sharded", "single", input="dense"),
    "sqrtn": Feature("hashed", "sqrtn", input="ragged"),
    "skipped": Feature("skipping", "mean", input="dense"),
    "of_middling": Feature("middling", input="one"),
    "of_wide": Feature("wide", input="ragged"),
    "still": Feature("frozen", input="zeros"),
    "admitted": Feature("dynamic", input="one"),
}


@pytest.fixture(autouse=True)
def all_on_afterwards():
    yield
    fast_paths.turn_off([])


def draw_inputs(rng, batch):
    """The commonest ids make runs that are summed in several chunks."""

    def ids(*shape):
        return rng.zipf(1.3, shape) % 5000

    lengths = rng.integers(8, size=batch)
    return {
        "zeros": tf.zeros(batch, tf.int32),
        "one": tf.constant(ids(batch)),
        "dense": tf.constant(ids(batch, 3)),
        "ragged": tf.RaggedTensor.from_row_lengths(ids(lengths.sum()), lengths),
    }


def trainer(optimizer, concat):
    keras.utils.set_random_seed(0)
    layer = EmbeddingCollection(TABLES, FEATURES, concat)
    layer.build()
    optimizer.build(layer.trainable_weights)

    def step(inputs, seed):
        with tf.GradientTape() as tape:
            out = tf.nest.flatten(layer(inputs, training=True))
        upstream = [tf.random.stateless_normal(tf.shape(each), [seed, 0]) for each in out]
        grads = tape.gradient(out, layer.trainable_weights, upstream)
        optimizer.apply(grads, layer.trainable_weights)

    return step, [*layer.weights, *optimizer.variables]


@pytest.mark.parametrize("name", ["Adam", "Adagrad", "RowwiseAdagrad", "Ftrl"])
@pytest.mark.parametrize(("is_traced", "concat"), [(True, True), (True, False), (False, True)])
def test_it_has_the_bits_of_the_engine(rng, name, is_traced, concat):
    batches = [draw_inputs(rng, batch) for batch in (6000, 1, 0, 37)]

    def trained(off):
        fast_paths.turn_off(off)
        step, weights = trainer(getattr(optimizers, name)(0.1), concat)
        step = tf.function(step, reduce_retracing=True, autograph=False) if is_traced else step
        for seed, inputs in enumerate(batches):
            step(inputs, tf.constant(seed))
        return weights

    for actual, expected in zip(trained([]), trained(["step_by_table"]), strict=True):
        assert_equal(actual, to_numpy(expected))


@pytest.mark.parametrize("bad", [-1, 9, 2**32, -(2**63)])
def test_a_bad_row_of_the_last_table_leaves_the_first_alone(bad):
    tables = [keras.Variable(np.ones([9, 2], np.float32)) for _ in range(2)]
    grads = [
        tf.IndexedSlices(tf.ones([2, 2]), tf.constant([1, row], tf.int64), tf.constant([9, 2]))
        for row in (2, bad)
    ]
    with invalid(str(bad)):
        optimizers.Adagrad().apply(grads, tables)
    assert_equal(tables[0], np.ones([9, 2]))
