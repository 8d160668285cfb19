"""`tso.checkpoint`. test_crossed.py resumes every kind of model from one."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, raises, to_numpy

IDS = np.array([[1, 2], [3, 3]])


class Towers(keras.Model):
    def __init__(self, names=("a", "b"), rows=9, optimizer=None):
        super().__init__()
        self.tables = {name: [tso.layers.EmbeddingBag(rows, 2)] for name in names}
        self.scales = {name: self.add_weight([2], "uniform") for name in names}
        self.noise = keras.layers.Dropout(0.5)
        self(IDS)
        if optimizer:
            self.compile(optimizer, "mse", run_eagerly=True)

    def call(self, ids, training=False):
        terms = [self.tables[name][0](ids) * self.scales[name] for name in sorted(self.tables)]
        return self.noise(sum(terms), training=training)


def test_tables_are_known_by_their_keys_whatever_order_they_were_made_in(tmp_path):
    saved, loaded = Towers("ab"), Towers("ba")
    tso.checkpoint(loaded).restore(tso.checkpoint(saved).save(tmp_path / "c")).assert_consumed()
    assert_equal(loaded(IDS, training=True), saved(IDS, training=True))


@pytest.mark.parametrize(
    "other",
    [
        {"names": "ac"},
        {"names": "a"},
        {"rows": 8},
        {"names": "ba", "optimizer": "adam"},
        {"optimizer": "sgd"},
    ],
    ids=str,
)
def test_a_checkpoint_of_something_else_is_refused_and_changes_nothing(tmp_path, other):
    path = tso.checkpoint(Towers(optimizer="adam")).save(tmp_path / "c")
    before = (model := Towers(**other)).get_weights()
    with raises(ValueError, "The checkpoint does not fit"):
        tso.checkpoint(model).restore(path)
    for weight, expected in zip(model.weights, before, strict=True):
        assert_equal(weight, expected)


@pytest.mark.newest_keras("`quantize` takes no `filters`")
def test_a_checkpoint_of_packed_tables_says_to_quantize_first(tmp_path):
    packed, other = Towers(), Towers()
    packed.quantize("int8", filters="embedding_bag")
    path = tso.checkpoint(packed).save(tmp_path / "c")
    with raises(ValueError, "If the saved model was quantized, call `quantize` first"):
        tso.checkpoint(other).restore(path)
    other.quantize("int8", filters="embedding_bag")
    tso.checkpoint(other).restore(path).assert_consumed()
    assert_equal(other(IDS), packed(IDS))


def test_it_works_with_a_manager_and_holds_more(tmp_path):
    def manager():
        parts = tso.optimizers.Adam(0.1), keras.optimizers.Adam(0.1)
        model = Towers(optimizer=tso.optimizers.LossScaleOptimizer(tso.optimizers.Split(*parts)))
        state = tso.checkpoint(model, epoch=(epoch := tf.Variable(0)), teacher=(other := Towers()))
        return tf.train.CheckpointManager(state, tmp_path, 1), model, epoch, other

    first, model, epoch, teacher = manager()
    for _ in range(2):
        model.train_on_batch(IDS, np.ones((2, 2)))
        epoch.assign_add(1)
        first.save()
    second, loaded, epoch, other = manager()
    second.restore_or_initialize()
    assert epoch.numpy() == 2
    assert_equal(other(IDS), teacher(IDS))
    for each in model, loaded:
        each.train_on_batch(IDS, np.ones((2, 2)))
    assert_equal(loaded(IDS), to_numpy(model(IDS)))


def test_weights_alone_are_restored_for_serving(tmp_path):
    path = tso.checkpoint(saved := Towers(optimizer="adam")).save(tmp_path / "c")
    tso.checkpoint(loaded := Towers()).restore(path).expect_partial()
    assert_equal(loaded(IDS), saved(IDS))


def test_a_model_without_weights_yet_is_refused():
    with raises(ValueError, "`model` is not built"):
        tso.checkpoint(keras.Sequential([tso.layers.EmbeddingBag(9, 2)]))
    with raises(TypeError, "`model` must be a Keras model or layer"):
        tso.checkpoint(tf.Module())
