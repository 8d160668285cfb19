import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input, raises, reloaded, to_numpy, warns_once
from tf_sparse_ops.optimizers import Adagrad, Adam, LossScaleOptimizer, RowwiseAdagrad, Split

SGD = keras.optimizers.SGD


def model_with(optimizer):
    """The names say the opposite of what the layers are."""
    keras.utils.set_random_seed(1)
    ids = int_input(2)
    ours = tso.layers.EmbeddingBag(9, 3, num_shards=2, name="dense")(ids)
    stock = keras.ops.sum(keras.layers.Embedding(9, 3, name="kernel")(ids), axis=1)
    model = keras.Model(ids, keras.layers.Dense(1, name="embeddings")(ours + stock))
    model.compile(optimizer, "mse", run_eagerly=True)
    return model


def batch(rng):
    return rng.integers(9, size=(4, 2)), rng.normal(size=4)


def rates(split):
    return pytest.approx([float(split.tables.learning_rate), float(split.dense.learning_rate)])


@pytest.mark.parametrize("wrap", [lambda each: each, LossScaleOptimizer], ids=["bare", "scaled"])
def test_each_weight_takes_the_step_of_its_own_optimizer(rng, wrap):
    data, models = batch(rng), [model_with(SGD(1.0)), model_with(wrap(Split(SGD(0.5), SGD(0.125))))]
    start = models[0].get_weights()
    for model in models:
        model.train_on_batch(*data)
    weights = zip(start, *(model.get_weights() for model in models), strict=True)
    for (before, whole, split), rate in zip(weights, [0.5, 0.5, 0.5, 0.125, 0.125], strict=True):
        np.testing.assert_allclose(split - before, rate * (whole - before), atol=2e-7)


def test_a_model_may_lack_either_kind(rng):
    for layer in tso.layers.EmbeddingBag(9, 1), keras.layers.Dense(1):
        model = keras.Sequential([int_input(2), layer])
        model.compile(Split(Adagrad(0.1), Adam(0.1)), "mse", run_eagerly=True)
        before = model.get_weights()[0]
        model.train_on_batch(*batch(rng))
        assert np.any(model.get_weights()[0] != before)


def test_callbacks_scale_both_rates_even_through_zero(rng, tmp_path):
    model = model_with(split := Split(RowwiseAdagrad(0.5), keras.optimizers.Adam(0.01)))
    warm_up = keras.callbacks.LearningRateScheduler(lambda epoch, _: [0.0, 0.02, 0.0][epoch])
    history = model.fit(*batch(rng), epochs=3, callbacks=[warm_up], verbose=0).history
    assert history["learning_rate"] == pytest.approx([0, 0.02, 0])
    for each in split, reloaded(model, tmp_path).optimizer:
        each.learning_rate = 0.001
        assert rates(each) == [0.05, 0.001]


def test_a_loss_scaler_passes_a_new_rate_on():
    LossScaleOptimizer(split := Split(SGD(0.5), SGD(0.25))).learning_rate = 0.125
    assert rates(split) == [0.25, 0.125]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Adam(0.5, weight_decay=0.5),
        lambda: LossScaleOptimizer(RowwiseAdagrad(0.5, weight_decay=0.5, lazy_decay=True)),
        lambda: Split(
            Adagrad(0.5, weight_decay=0.5), keras.optimizers.AdamW(0.5, weight_decay=0.5)
        ),
    ],
    ids=["adam", "scaled", "split"],
)
def test_exclusions_from_weight_decay_survive_a_file(rng, tmp_path, make):
    model, data = model_with(make()), batch(rng)
    model.optimizer.exclude_from_weight_decay(model.weights[1:3], ["kernel"])
    model.train_on_batch(*data)
    loaded, plain = reloaded(model, tmp_path), model_with(make())
    plain.train_on_batch(*data)
    for each in model, loaded, plain:
        each.train_on_batch(*data)
    for ours, expected in zip(loaded.weights, model.weights, strict=True):
        assert_equal(ours, to_numpy(expected))
    assert np.any(plain.get_weights()[3] != model.get_weights()[3])


def test_a_plain_checkpoint_holds_both_parts(rng, tmp_path):
    saved, loaded = (model_with(Split(Adam(0.1), keras.optimizers.Adam(0.1))) for _ in range(2))
    saved.train_on_batch(*batch(rng))
    loaded.optimizer.build(loaded.trainable_weights)
    path = tf.train.Checkpoint(model=saved, optimizer=saved.optimizer).save(tmp_path / "checkpoint")
    tf.train.Checkpoint(model=loaded, optimizer=loaded.optimizer).restore(path).assert_consumed()
    for ours, expected in zip(loaded.optimizer.variables, saved.optimizer.variables, strict=True):
        assert_equal(ours, to_numpy(expected))


def test_a_table_outside_any_layer_is_pointed_out():
    table, split = keras.Variable(np.ones((4, 1), np.float32)), Split(Adam(), SGD())
    with warns_once("belongs to no table layer"):
        for _ in range(2):
            with tf.GradientTape() as tape:
                output = tso.embedding_bag(table, [[1]])
            split.apply(tape.gradient(output, [table]), [table])


def test_what_cannot_work_is_refused():
    with raises(TypeError, "`dense` must be an optimizer"):
        Split(Adam(), "adam")
    with raises(TypeError, "Wrap the `Split`"):
        Split(LossScaleOptimizer(Adam()), Adam())
    with raises(ValueError, "must be two optimizers"):
        Split(*[Adam()] * 2)
    with raises(ValueError, "the same `loss_scale_factor`"):
        Split(Adam(loss_scale_factor=2.0), Adam())
    with raises(TypeError, "cannot be set to a schedule or beside one"):
        Split(Adam(keras.optimizers.schedules.CosineDecay(1.0, 9)), Adam()).learning_rate = 0.1
    with raises(ValueError, "began with a learning rate of 0"):
        Split(Adam(), Adam(0.0)).learning_rate = 0.1


def test_a_half_table_under_one_of_keras_optimizers_warns():
    (bag := tso.layers.EmbeddingBag(4, 2, dtype="bfloat16")).build()
    with warns_once("half precision.*one of `tso.optimizers`"):
        for tables in tso.optimizers.Adam(), keras.optimizers.Adam():
            tso.optimizers.Split(tables, keras.optimizers.SGD()).build(bag.weights)
