"""Every table layer, under every optimizer, in every kind of model, through every kind of file."""

import itertools
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input, to_numpy
from tf_sparse_ops import layers, optimizers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TABLES = {
    "bag": lambda: layers.EmbeddingBag(40, 4, "mean", padding_id=0),
    "half_shards": lambda: layers.EmbeddingBag(40, 4, num_shards=3, dtype="bfloat16"),
    "hashed": lambda: layers.HashedEmbeddingBag(400, 4, "max"),
    "fields": lambda: layers.HashedFields(600, 4),
    "keras": lambda: keras.layers.Embedding(40, 4),
    "collection": lambda: InCollection("index"),
    "dynamic": lambda: InCollection("dynamic"),
}
OPTIMIZERS = {
    "adam": lambda: optimizers.Adam(0.1, weight_decay=0.1),
    "adagrad": lambda: optimizers.Adagrad(0.1, clipnorm=0.1),
    "rowwise": lambda: optimizers.RowwiseAdagrad(0.1),
    "ftrl": lambda: optimizers.Ftrl(0.1),
    "warm_ftrl": lambda: optimizers.Ftrl(
        keras.optimizers.schedules.CosineDecay(0.1, 9), warm_start=True
    ),
    "split": lambda: optimizers.Split(optimizers.RowwiseAdagrad(0.1), keras.optimizers.Adam(0.1)),
    "scaled_split": lambda: optimizers.LossScaleOptimizer(
        optimizers.Split(optimizers.Adam(0.1), keras.optimizers.SGD(0.1, momentum=0.5)), 4.0, 2
    ),
}


@keras.saving.register_keras_serializable("tests")
class InCollection(keras.Layer):
    def __init__(self, ids, **kwargs):
        super().__init__(**kwargs)
        tables = {
            "a": tso.Table(40, 4, ids=ids),
            "b": tso.Table(40, 2, ids="hash", dtype="float16"),
        }
        features = {name: tso.Feature(name, "mean", input="ids") for name in tables}
        self.embed = layers.EmbeddingCollection(tables, features, concat=True)

    def build(self):
        self.embed.build()

    def call(self, ids):
        return self.embed({"ids": ids})


def head():
    return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])


@keras.saving.register_keras_serializable("tests")
class InList(keras.Model):
    def __init__(self, table, **kwargs):
        super().__init__(**kwargs)
        self.table, self.head = table, head()
        self.tables = self.holding(TABLES[table](), TABLES[table]())

    def holding(self, first, second):
        return [first, second]

    def call(self, ids, training=None):
        return self.head(sum(table(ids) for table in tf.nest.flatten(self.tables)))

    def get_config(self):
        return {"table": self.table}


@keras.saving.register_keras_serializable("tests")
class InDict(InList):
    def holding(self, first, second):
        return {"user": first, "item": second}


def functional(table):
    ids, shared = int_input(3), TABLES[table]()
    return keras.Model(ids, head()(shared(ids) + shared(keras.ops.flip(ids, 1))))


MODELS = {
    "sequential": lambda table: keras.Sequential([int_input(3), TABLES[table](), *head().layers]),
    "functional": functional,
    "list": InList,
    "dict": InDict,
}


def through_keras_file(model, fresh, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def through_weights_file(model, fresh, folder):
    model.save_weights(folder / "model.weights.h5")
    (loaded := fresh()).optimizer.build(loaded.trainable_weights)
    loaded.load_weights(folder / "model.weights.h5")
    return loaded


def through_checkpoint(model, fresh, folder):
    path = tso.checkpoint(model).save(folder / "checkpoint")
    tso.checkpoint(loaded := fresh()).restore(path).assert_consumed()
    return loaded


def through_saved_model(model, fresh, folder):
    def train(ids, labels):
        model.train_step((ids, labels))

    specs = [tf.TensorSpec([None, 3], tf.int64), tf.TensorSpec([None], tf.float32)]
    module = tf.Module()
    module.state = tso.checkpoint(model), [each.value for each in model.metrics_variables]
    module.predict_on_batch = tf.function(lambda ids: model(ids), specs[:1], autograph=False)
    module.train_on_batch = tf.function(train, specs, autograph=False)
    tf.saved_model.save(module, folder)
    return tf.saved_model.load(folder)


FILES = {
    "keras": through_keras_file,
    "weights": through_weights_file,
    "checkpoint": through_checkpoint,
    "saved_model": through_saved_model,
}


def cases():
    """Each choice is among the few that are not slow."""
    rng, axes = random.Random(0), [list(each) for each in (TABLES, OPTIMIZERS, MODELS, FILES)]
    few = set(zip(*(rng.sample((axis * 2)[:8], 8) for axis in axes), strict=True))
    for case in itertools.product(*axes):
        yield pytest.param(*case, marks=() if case in few else pytest.mark.slow)


def unread_rows(model, ids):
    """For each table, by the gradient that TensorFlow makes dense."""
    tables = [weight for weight in model.weights if weight.name == "embeddings"]
    with tf.GradientTape() as tape:
        output = model(ids, training=True)  # A dynamic table must know its rows.
    grads = map(to_numpy, tape.gradient(output, tables))
    return [(table, ~grad.any(axis=1)) for table, grad in zip(tables, grads, strict=True)]


@pytest.mark.parametrize(("table", "optimizer", "kind", "file"), list(cases()))
def test_nothing_is_lost(rng, tmp_path, table, optimizer, kind, file):
    def fresh():
        (model := MODELS[kind](table))(ids)
        model.compile(OPTIMIZERS[optimizer](), "mse")
        return model

    ids, labels = rng.integers(12, size=(6, 3)), rng.normal(size=6).astype(np.float32)
    model = fresh()
    for _ in range(2):  # The second step has momentum for the rows of the first.
        ids = ids + 9
        before = [(each, rows, to_numpy(each)) for each, rows in unread_rows(model, ids)]
        model.train_on_batch(ids, labels)
        for each, rows, values in before:
            assert_equal(to_numpy(each)[rows], values[rows])
        assert any(np.any(to_numpy(each) != values) for each, _, values in before)

    loaded = FILES[file](model, fresh, tmp_path)
    for _ in range(3):
        ids = ids + 1
        assert_equal(loaded.predict_on_batch(ids), model.predict_on_batch(ids))
        for each in model, loaded:
            each.train_on_batch(ids, labels)
