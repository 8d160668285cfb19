import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input, raises, reloaded, to_numpy
from tf_sparse_ops._src import table_records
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


def test_a_table_outside_any_layer_needs_one_of_ours():
    table = keras.Variable(np.ones((4, 1), np.float32))
    with tf.GradientTape() as tape:
        output = tso.embedding_bag(table, [[1]])
    grads = tape.gradient(output, [table])
    with raises(ValueError, "belongs to no table layer"):
        Split(Adam(), SGD()).apply(grads, [table])
    assert_equal(table, np.ones((4, 1)))
    Split(Adam(), Adagrad()).apply(grads, [table])
    assert np.flatnonzero(table.numpy() != 1).tolist() == [1]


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


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_half_table_under_one_of_keras_optimizers_is_refused(dtype):
    (bag := tso.layers.EmbeddingBag(4, 2, dtype=dtype)).build()
    Split(Adam(), SGD()).build(bag.weights)
    with raises(ValueError, "Make `tables` one of `tso.optimizers`"):
        Split(keras.optimizers.Adam(), SGD()).build(bag.weights)

    config = Split(keras.optimizers.Adam(), SGD()).get_config()
    del config["format_version"]
    (of_0_2 := Split.from_config(config)).build(bag.weights)
    with raises(ValueError, "Make `tables` one of `tso.optimizers`"):
        of_0_2.apply([tf.ones([4, 2], dtype)], bag.weights)


def test_every_variable_is_finite_even_from_a_file_of_0_2(rng):
    model = model_with(split := Split(Adam(), Adam()))
    model.train_on_batch(*batch(rng))
    assert all(np.isfinite(each.numpy()).all() for each in split.variables)
    split.load_own_variables({"0": np.array(3), "1": np.array(np.nan)})
    assert all(np.isfinite(each.numpy()).all() for each in split.variables)
    assert int(split.iterations) == 3


@pytest.mark.parametrize("name", ["Adam", "Adagrad"])
def test_one_of_keras_optimizers_gets_a_row_that_is_read_twice_summed(name):
    def trained(optimizer, read):
        table = tso.layers.EmbeddingBag(2, 1, embeddings_initializer="zeros")
        with tf.GradientTape() as tape:
            loss = read(table)
        optimizer.apply(tape.gradient(loss, table.weights), table.weights)
        return table.embeddings

    make, ids = getattr(keras.optimizers, name), tf.constant([[0]])
    twice = trained(Split(make(0.1), SGD()), lambda table: table(ids) + table(ids))
    assert_equal(twice, trained(make(0.1), lambda table: 2 * table(ids)))


def test_nothing_is_remembered_of_a_table_that_has_gone():
    table = keras.Variable(np.ones((4, 1), np.float32))
    tso.embedding_bag(table, [[1]])
    assert table_records.was_looked_up(table)
    count = len(table_records._LOOKED_UP)
    del table
    gc.collect()
    assert len(table_records._LOOKED_UP) < count
