"""`ConcatDense` is Keras's `Dense` of its `Concatenate`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import (
    assert_close,
    assert_config_round_trips,
    assert_equal,
    normal,
    raises,
    reloaded,
    to_numpy,
)
from tf_sparse_ops.layers import ConcatDense


def values_and_gradients(layer, parts, upstream, joined=lambda parts: parts):
    with tf.GradientTape() as tape:
        tape.watch(parts)
        out = layer(joined(parts))
    return [out, *tape.gradient(out, [*parts, *layer.trainable_weights], upstream)]


@pytest.mark.parametrize("activation", [None, "relu", "tanh"])
@pytest.mark.parametrize("use_bias", [False, True])
@pytest.mark.parametrize("widths", [[5], [33, 13, 1], [4000, 200]])  # The last leaves the cache.
def test_it_has_the_values_and_gradients_of_stock_layers(rng, activation, use_bias, widths):
    parts = [normal(rng, [70, width], tf.float32) for width in widths]
    upstream = normal(rng, [70, 40], tf.float32)
    ours = ConcatDense(40, activation, use_bias, bias_initializer="random_normal")
    ours(parts)
    stock = keras.layers.Dense(40, activation, use_bias, dtype="float64")
    stock.build([None, sum(widths)])
    stock.set_weights(ours.get_weights())
    *exact, exact_upstream = (tf.cast(each, tf.float64) for each in (*parts, upstream))
    expected = values_and_gradients(stock, exact, exact_upstream, lambda x: tf.concat(x, 1))
    for actual, wanted in zip(values_and_gradients(ours, parts, upstream), expected, strict=True):
        assert_close(actual, wanted)


def models(**options):
    """Ours, and the same of stock layers."""
    inputs = [keras.Input([6]), keras.Input([2], dtype="int64")]
    ours = keras.Model(inputs, ConcatDense(4, "relu", **options)(inputs))
    floats = [keras.ops.cast(each, "float32") for each in inputs]
    stock = keras.layers.Dense(4, "relu", **options)(keras.layers.Concatenate()(floats))
    stock = keras.Model(inputs, stock)
    stock.set_weights(ours.get_weights())
    return ours, stock


def batch(rng):
    return [rng.normal(size=[16, 6]).astype(np.float32), rng.integers(3, size=[16, 2])]


@pytest.mark.parametrize(
    "options", [{}, {"kernel_regularizer": "l2", "kernel_constraint": "unit_norm"}]
)
def test_it_trains_saves_and_exports_as_stock_layers_do(rng, tmp_path, options):
    (ours, stock), x, y = models(**options), batch(rng), rng.normal(size=[16, 4])
    for model in ours, stock:
        model.compile(keras.optimizers.SGD(0.1), "mse")
        model.fit(x, y, batch_size=8, epochs=2, shuffle=False, verbose=0)
    expected = to_numpy(stock(x))
    assert_close(reloaded(ours, tmp_path)(x), expected)
    tso.export(ours, tmp_path / "served", kernels=False)
    served = tf.saved_model.load(tmp_path / "served")
    assert_close(served.serve(x), expected)


def test_it_computes_in_the_half_type_as_stock_layers_do(rng, half):
    (ours, stock), x = models(), batch(rng)
    assert ours(x).dtype == half
    assert_equal(ours(x), to_numpy(stock(x)))


def test_it_is_quantized_as_stock_layers_are(rng, tmp_path):
    (ours, stock), x = models(), batch(rng)
    for model in ours, stock:
        model.quantize("int8")
    assert "int8" in {weight.dtype for weight in ours.weights}
    assert_equal(reloaded(ours, tmp_path)(x), to_numpy(stock(x)))


def test_its_config_round_trips():
    assert_config_round_trips(ConcatDense, 3, "tanh", False, kernel_regularizer="l1")


def test_inputs_that_do_not_fit_its_kernel_are_refused():
    layer, wide, narrow = ConcatDense(2), tf.ones([3, 4]), tf.ones([3, 1])
    with raises(TypeError, "must be a list"):
        layer({"a": wide})
    with raises(ValueError, "must be [B, width]"):
        layer([wide, tf.ones([3])])
    layer([wide, narrow])
    with raises(ValueError, "widths [4, 1], but they have [1, 4]"):
        layer([narrow, wide])
    with pytest.raises(tf.errors.InvalidArgumentError):
        layer([wide, tf.ones([2, 1])])
