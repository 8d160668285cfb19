import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input, raises, reloaded, to_numpy
from tests.support.processes import run_python
from tf_sparse_ops.layers import HashedEmbeddingBag, RankAttention, SendRecv, StochasticCast


def model_of_every_layer():
    ids, pages, ranks, neighbours = int_input(3), int_input(), int_input(), int_input()
    x = HashedEmbeddingBag(512, 8, "mean", padding_id=0, seed=3, name="table")(ids)
    x += SendRecv("max")(x, neighbours, neighbours)
    x += RankAttention(8, 2)(x, page_ids=pages, ranks=ranks)
    x = StochasticCast("bfloat16", seed=1)(x)
    return keras.Model([ids, pages, ranks, neighbours], keras.layers.Dense(1)(x))


def batch_for_every_layer(rng):
    ids = rng.integers(12, size=(32, 3))
    return [ids, np.arange(32) // 2, np.arange(32) % 2 + 1, np.arange(32)], (ids == 3).sum(axis=1)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.newest_keras("it has no `MultiOptimizer`")
def test_a_functional_model_fits_saves_and_loads(rng, tmp_path, policy):
    keras.config.set_dtype_policy(policy)
    model, (inputs, labels) = model_of_every_layer(), batch_for_every_layer(rng)
    optimizers = keras.optimizers.OptimizerMap(
        keras.optimizers.Adam(0.03), {"table/.*": tso.optimizers.Ftrl(0.5)}
    )
    model.compile(keras.optimizers.MultiOptimizer(optimizers), "mse")
    losses = model.fit(
        tf.data.Dataset.from_tensors((tuple(inputs), labels)).repeat(40),
        epochs=2,
        shuffle=False,
        verbose=0,
    ).history["loss"]
    assert losses[-1] < 0.1 * np.var(labels)

    loaded = reloaded(model, tmp_path)
    assert_equal(loaded(inputs), to_numpy(model(inputs)))
    for actual, expected in zip(loaded.optimizer.variables, model.optimizer.variables, strict=True):
        assert_equal(actual, to_numpy(expected))


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.bag, self.send = HashedEmbeddingBag(64, 4, "single", padding_id=0), SendRecv()
        self.attention, self.dense = RankAttention(4, 2), keras.layers.Dense(1)

    def call(self, inputs):
        ids, pages, ranks, neighbours = inputs
        x = self.send(keras.ops.sum(self.bag(ids), axis=1), neighbours, dst_index=neighbours)
        return self.dense(self.attention(x, page_ids=pages, ranks=ranks))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_subclassed_model_loads_whole_and_still_refuses_float_ids(rng, tmp_path):
    model, (inputs, labels) = Subclassed(), batch_for_every_layer(rng)
    model.compile(tso.optimizers.Ftrl(0.1), "mse")
    model.train_on_batch(inputs, labels)
    loaded = reloaded(model, tmp_path)
    assert len(loaded.weights) == 4
    for actual, expected in zip(
        loaded.weights + loaded.optimizer.variables,
        model.weights + model.optimizer.variables,
        strict=True,
    ):
        assert_equal(actual, to_numpy(expected))
    with raises(TypeError, 'dtype="int64"'):
        loaded([inputs[0].astype(np.float32), *inputs[1:]])


def test_importing_the_package_is_enough_to_load_and_serve(rng, tmp_path):
    model, (inputs, _) = model_of_every_layer(), batch_for_every_layer(rng)
    model.compile(tso.optimizers.LossScaleOptimizer(tso.optimizers.Ftrl()), "mse")
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "served", verbose=False)
    program = f"""
import keras, numpy as np, tensorflow as tf, tf_sparse_ops
inputs = [np.array(rows) for rows in {[rows.tolist() for rows in inputs]}]
print(keras.saving.load_model("{tmp_path}/model.keras")(inputs).numpy().tolist())
served = tf.saved_model.load("{tmp_path}/served")
print(served.serve(inputs).numpy().tolist())
"""
    for line in run_python("-c", program).stdout.split("\n", 1):
        np.testing.assert_allclose(json.loads(line), model(inputs), rtol=1e-5, atol=1e-7)
