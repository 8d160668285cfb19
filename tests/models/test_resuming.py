"""Training that resumes from a file goes on as if it had never stopped."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.releases import v0_1_0
from tests.support import assert_equal, to_numpy
from tf_sparse_ops import layers


def random_model():
    """Nothing is seeded, so only the saved state can make two of these agree."""
    ids, index = keras.Input([2], dtype="int64"), keras.Input([], dtype="int64")
    x = layers.HashedEmbeddingBag(64, 4, name="wide", num_shards=2)(ids)
    x += layers.EmbeddingBag(9, 4, dtype="bfloat16", name="deep")(ids)
    x = layers.GATConv(2, dropout=0.3)(x, index, index)
    model = keras.Model([ids, index], keras.layers.Dense(1)(layers.StochasticCast("bfloat16")(x)))
    optimizers = keras.optimizers.OptimizerMap(
        keras.optimizers.Adam(0.01),
        {"wide/.*": tso.optimizers.Ftrl(0.5), "deep/.*": tso.optimizers.RowwiseAdagrad(0.1)},
    )
    model.compile(keras.optimizers.MultiOptimizer(optimizers), "mse")
    model.optimizer.build(model.trainable_weights)
    return model


def through_keras_file(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def through_weights_file(model, folder):
    model.save_weights(folder / "model.weights.h5")
    (fresh := random_model()).load_weights(folder / "model.weights.h5")
    return fresh


def through_checkpoint(model, folder):
    def checkpoint(model):
        # A checkpoint does not look inside Keras's `MultiOptimizer`.
        return tf.train.Checkpoint(model=model, optimizers=list(model.optimizer.optimizers))

    path = checkpoint(model).save(folder / "checkpoint")
    checkpoint(fresh := random_model()).restore(path).assert_consumed()
    return fresh


@pytest.mark.newest_keras("it has no `MultiOptimizer`")
def test_training_resumes_bit_for_bit(rng, tmp_path):
    def state_after_two_steps(model):
        for _ in range(2):
            model.train_on_batch(inputs, labels)
        return [to_numpy(variable) for variable in model.variables + model.optimizer.variables]

    inputs, labels = [rng.integers(9, size=(16, 2)), np.arange(16)], rng.normal(size=16)
    model = random_model()
    state_after_two_steps(model)
    resumed = [
        reload(model, tmp_path)
        for reload in (through_keras_file, through_weights_file, through_checkpoint)
    ]
    expected = state_after_two_steps(model)
    for each in resumed:
        for actual, wanted in zip(state_after_two_steps(each), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.newest_keras("it has no `MultiOptimizer`")
def test_a_checkpoint_holds_every_layers_variables_without_an_optimizer(rng, tmp_path):
    saved, loaded = (keras.models.clone_model(v0_1_0.model()) for _ in range(2))
    for variable in saved.variables:
        variable.assign(rng.integers(1, 99, variable.shape))
    path = tf.train.Checkpoint(model=saved).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(model=loaded).read(path).assert_consumed()
    for actual, expected in zip(loaded.variables, saved.variables, strict=True):
        assert_equal(actual, to_numpy(expected))


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.EmbeddingBag(9, 4, num_shards=2, trainable=False),
        lambda: layers.HashedEmbeddingBag(64, 4, num_shards=3),
        lambda: layers.HashedFields(64, 4, num_shards=2),
    ],
    ids=["frozen", "hashed", "fields"],
)
def test_a_checkpoint_restores_shards_that_are_built_after_it_is_read(rng, tmp_path, make):
    saved, loaded, ids = make(), make(), rng.integers(9, size=(8, 2))
    expected = to_numpy(saved(ids))
    path = tf.train.Checkpoint(table=saved).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(table=loaded).read(path)
    assert_equal(loaded(ids), expected)


@pytest.mark.parametrize("dropouts", [(0.5, 0.0), (0.0, 0.5)])
def test_weights_move_between_layers_with_and_without_dropout(tmp_path, dropouts):
    x, index = keras.Input([3]), keras.Input([], dtype="int64")
    saved, loaded = (
        keras.Model([x, index], layers.GATConv(2, dropout=dropout)(x, index, index))
        for dropout in dropouts
    )
    saved.save_weights(tmp_path / "model.weights.h5")
    loaded.load_weights(tmp_path / "model.weights.h5")
    assert_equal(loaded.weights[0], to_numpy(saved.weights[0]))
