"""`keras.callbacks.SwapEMAWeights`, with a `Split` and with half-precision tables."""

import keras
import numpy as np
import pytest

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input, raises, to_numpy
from tf_sparse_ops.optimizers import Adam, LossScaleOptimizer, Split

pytestmark = pytest.mark.filterwarnings("ignore:.*touches the whole table")
EMA = {"use_ema": True, "ema_momentum": 0.9}
OPTIMIZERS = {
    "one": lambda: Adam(0.1, **EMA),
    "scaled": lambda: LossScaleOptimizer(Adam(0.1, **EMA), initial_scale=2.0),
    "both_parts": lambda: Split(Adam(0.1, **EMA), keras.optimizers.Adam(0.1, **EMA)),
    "dense_part": lambda: Split(Adam(0.1), keras.optimizers.Adam(0.1, **EMA)),
    "table_part": lambda: LossScaleOptimizer(Split(Adam(0.1, **EMA), Adam(0.1)), initial_scale=2.0),
}
DATA = np.arange(8).reshape(4, 2), np.arange(4.0)


def model_of(optimizer, dtype="float32"):
    table = tso.layers.EmbeddingBag(9, 2, dtype=dtype, name="table")
    model = keras.Sequential([int_input(2), table, keras.layers.Dense(1, name="top")])
    model.compile(optimizer, "mse", run_eagerly=True)
    return model


def averages_of(model):
    """A weight that has none stands for its own."""
    by_name = {each.name: each for each in model.optimizer.variables}
    names = (weight.path.replace("/", "_") + "_average" for weight in model.weights)
    return [to_numpy(by_name.get(name, w)) for name, w in zip(names, model.weights, strict=True)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.newest_keras("the callback does not swap back after `predict`")
def test_the_averages_are_scored_and_then_all_is_as_it_was(make, dtype):
    model = model_of(make(), dtype)
    for _ in range(3):
        model.train_on_batch(*DATA)
    weights, averages = list(map(to_numpy, model.weights)), averages_of(model)
    (averaged := model_of("sgd", dtype)).set_weights(averages)
    expected = averaged.predict(DATA[0], verbose=0)
    assert np.abs(expected - model.predict(DATA[0], verbose=0)).min() > 0.01

    found = model.predict(DATA[0], verbose=0, callbacks=[keras.callbacks.SwapEMAWeights()])
    # Keras swaps by adding and subtracting, which rounds.
    np.testing.assert_allclose(found, expected, atol=1e-6)
    for now, before in zip([*model.weights, *averages_of(model)], weights + averages, strict=True):
        np.testing.assert_allclose(to_numpy(now), before, atol=1e-6)


@pytest.mark.parametrize("name", ["one", "both_parts", "dense_part"])
def test_fit_ends_on_the_averages(name, strategy):
    with strategy.scope():
        model = model_of(OPTIMIZERS[name](), "bfloat16")
        model.run_eagerly = False
    seen = []
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(model.get_weights()))
    swap = keras.callbacks.SwapEMAWeights(swap_on_epoch=True)
    model.fit(*DATA, epochs=2, validation_data=DATA, callbacks=[swap, note], verbose=0)
    assert_equal(model.weights[1], seen[-1][1])
    np.testing.assert_allclose(to_numpy(model.weights[0]), seen[-1][0].astype(float), rtol=2**-7)


def test_a_split_with_no_averages_says_so():
    (model := model_of(Split(Adam(), Adam()))).train_on_batch(*DATA)
    with raises(ValueError, "`use_ema=True`"):
        model.evaluate(*DATA, callbacks=[keras.callbacks.SwapEMAWeights()], verbose=0)
