"""Two replicas under `MirroredStrategy` train as one device does on the whole batch."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.optim import reference
from tests.support import assert_close, assert_equal, reloaded, to_numpy
from tf_sparse_ops import layers
from tf_sparse_ops.optimizers import Adagrad, Adam, Ftrl, LossScaleOptimizer, RowwiseAdagrad, Split


def table_model(optimizer):
    keras.utils.set_random_seed(0)
    ids = keras.Input([3], dtype="int64")
    vectors = [
        layers.HashedEmbeddingBag(999, 4, "max", padding_id=0)(ids),
        layers.EmbeddingBag(50, 4, "mean", num_shards=2, name="plain")(ids),
        keras.ops.sum(layers.HashedFields(999, 4)(ids), axis=1),
    ]
    model = keras.Model(ids, keras.layers.Dense(1)(keras.ops.concatenate(vectors, axis=1)))
    model.compile(optimizer, "mse")
    return model


def assert_copies_agree(strategy, variables):
    for variable in variables:
        first, second = strategy.experimental_local_results(variable.value)
        assert_equal(first, to_numpy(second))


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda: Split(Adam(0.1, epsilon=0.01), keras.optimizers.SGD(0.1, momentum=0.5)),
        *(
            pytest.param(make, marks=pytest.mark.slow)
            for make in (
                lambda: Ftrl(0.3, l1_regularization_strength=0.01),
                lambda: RowwiseAdagrad(0.1, 0.1, loss_scale_factor=4.0),
                lambda: Adagrad(0.1, weight_decay=0.1),
                lambda: LossScaleOptimizer(Ftrl(0.3)),
                lambda: LossScaleOptimizer(Split(Ftrl(0.3, warm_start=True), Adagrad(0.1))),
            )
        ),
    ],
    ids=["split", "ftrl", "rowwise", "adagrad", "scaled", "scaled_split"],
)
def test_fit_equals_one_device(rng, tmp_path, strategy, make_optimizer):
    ids, labels = rng.integers(30, size=(24, 3)), rng.normal(size=24)
    with strategy.scope():
        mirrored = table_model(make_optimizer())
    single = table_model(make_optimizer())
    single.set_weights(mirrored.get_weights())
    unused_rows = to_numpy(mirrored.get_layer("plain").embeddings[1])[5:]  # Ids stay below 30.
    for model in (single, mirrored):
        model.fit(ids, labels, batch_size=8, shuffle=False, verbose=0)
    for actual, expected in zip(mirrored.weights, single.weights, strict=True):
        assert_close(actual.value, to_numpy(expected))
    assert_copies_agree(strategy, mirrored.weights + mirrored.optimizer.variables)
    assert_equal(mirrored.get_layer("plain").embeddings[1].numpy()[5:], unused_rows)

    assert_equal(reloaded(mirrored, tmp_path)(ids), mirrored(ids))
    tso.checkpoint(single).restore(tso.checkpoint(mirrored).save(tmp_path / "c")).assert_consumed()
    assert_equal(single(ids), mirrored(ids))


def test_replicas_round_and_clip_alike_and_the_model_exports(rng, tmp_path, strategy):
    ids = rng.integers(9, size=(9, 2))  # The last batch leaves one replica without rows.
    with strategy.scope():
        bag = layers.EmbeddingBag(9, 16, dtype="bfloat16")
        model = keras.Sequential(
            [keras.Input([2], dtype="int64"), bag, layers.StochasticCast("bfloat16")]
        )
        model.compile(RowwiseAdagrad(0.2, global_clipnorm=0.5), "mse")
    losses = model.fit(ids, np.ones((9, 16)), 4, epochs=4, verbose=0).history["loss"]
    assert losses[-1] < 0.2 * losses[0]
    assert_copies_agree(strategy, model.weights + model.optimizer.variables)
    tso.export_portable(model, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert_equal(loaded.serve(ids), to_numpy(model(ids)))


@pytest.mark.parametrize(
    "make_optimizer",
    [keras.optimizers.SGD, lambda: Ftrl(0.3), lambda: LossScaleOptimizer(Ftrl(0.3, clipnorm=1.0))],
    ids=["stock", "ftrl", "clipped"],
)
def test_a_shard_that_no_replica_looks_up_keeps_its_bits(strategy, make_optimizer):
    with strategy.scope():
        bag = layers.EmbeddingBag(8, 1, num_shards=2)
        model = keras.Sequential([keras.Input([1], dtype="int64"), bag])
        model.compile(make_optimizer(), "mse")
    before = np.concatenate(model.get_weights())
    model.fit(np.array([[1], [2]]), np.ones(2), verbose=0)
    assert np.flatnonzero(np.concatenate(model.get_weights()) != before).tolist() == [1, 2]


def test_the_rate_of_a_mirrored_split_can_be_set(strategy):
    with strategy.scope():
        split = Split(Ftrl(0.5), Adam(0.25))
        split.build(table_model(split).trainable_weights)
    split.learning_rate = 0.125
    assert_equal(split.tables.learning_rate, 0.25)


def test_an_overflow_on_one_replica_skips_the_step_on_all(strategy):
    with strategy.scope():
        table = keras.Variable(np.ones((3, 1), np.float32))
        optimizer = LossScaleOptimizer(Ftrl(0.1), initial_scale=8.0)
        optimizer.build([table])

    def step():
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        values = tf.gather([1.0, np.inf], replica)[None, None]
        optimizer.apply([tf.IndexedSlices(values, tf.constant([1]), tf.constant([3, 1]))], [table])

    tf.function(lambda: strategy.run(step))()
    assert_equal(table, np.ones((3, 1)))
    assert optimizer.dynamic_scale.numpy() == 4


@pytest.mark.parametrize("in_replicas", [True, False])
def test_the_ftrl_op_takes_one_step_for_all_replicas(rng, strategy, in_replicas):
    start, grad, indices = rng.uniform(size=(3, 4, 2)), rng.normal(size=(4, 2)), [0, 2, 2, 3]
    with strategy.scope():
        state = [keras.Variable(values, dtype="float64") for values in start]

    def step():
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        share = (tf.gather(tf.split(whole, 2), replica) for whole in (grad, indices))
        tso.sparse_apply_ftrl(*state, *share, 0.5)

    if in_replicas:
        tf.function(lambda: strategy.run(step))()
    else:
        tso.sparse_apply_ftrl(*state, grad, indices, 0.5)
    for actual, expected in zip(state, reference.ftrl(*start, grad, indices, 0.5), strict=True):
        assert_close(actual.value, expected)
    assert_copies_agree(strategy, state)
