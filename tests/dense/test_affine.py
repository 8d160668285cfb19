"""The op of `ConcatDense`, and of the dense layer inside the convolutions."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import WIDTHS, assert_close, forms, normal
from tf_sparse_ops._src import target
from tf_sparse_ops._src.dense.native.affine import affine

pytestmark = [
    pytest.mark.op,
    pytest.mark.native("the other forms are TensorFlow's own product"),
]


def stock(x, kernels, bias, relu):
    total = sum(map(tf.matmul, x, kernels)) + bias
    return tf.nn.relu(total) if relu else total


def with_two_derivatives(function, inputs, upstream, relu):
    first, second = upstream[0], upstream[1:]
    with tf.GradientTape() as outer:
        outer.watch([inputs, first])
        with tf.GradientTape() as inner:
            inner.watch(inputs)
            out = function(inputs[:2], inputs[2:4], inputs[4], relu)
        grads = inner.gradient(out, inputs, first)
    return [out, *grads, *outer.gradient(grads, [*inputs[:4], first], second)]


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 7, 1000])
def test_it_has_the_values_and_two_derivatives_of_stock_ops(rng, rows, relu):
    for units in WIDTHS:
        shapes = [rows, 13], [rows, 6], [13, units], [6, units], [units]
        inputs = [normal(rng, shape, tf.float32) for shape in shapes]
        upstream = [normal(rng, shape, tf.float32) for shape in ([rows, units], *shapes)]
        exact = ([tf.cast(each, tf.float64) for each in part] for part in (inputs, upstream))
        expected = with_two_derivatives(stock, *exact, relu)
        actual = with_two_derivatives(affine, inputs, upstream, relu)
        for ours, wanted in zip(actual, expected, strict=True):
            assert_close(ours, wanted)


def test_an_input_as_wide_as_the_output_gets_its_gradient_in_the_place_of_the_upstream_one(rng):
    def gradients(function, x, kernel, bias, upstream):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            out = function([x, 2 * x], [kernel, kernel**2], bias, True) * upstream
        return tape.gradient(out, [x, kernel], upstream)

    inputs = [normal(rng, shape, tf.float32) for shape in ([1000, 17], [17, 17], [17], [1000, 17])]
    expected = gradients(stock, *(tf.cast(each, tf.float64) for each in inputs))
    for ours, wanted in zip(tf.function(gradients)(affine, *inputs), expected, strict=True):
        assert_close(ours, wanted)


def test_relu_keeps_nan():
    out = affine([tf.constant([[np.nan], [-np.inf], [np.inf]])], [tf.ones([1, 1])], relu=True)
    np.testing.assert_array_equal(out[:, 0], [np.nan, 0, np.inf])


def test_a_layer_uses_it_unless_it_might_run_on_a_gpu(tmp_path, monkeypatch):
    layer, x = tso.layers.SAGEConv(4, activation="relu"), tf.ones([3, 2])
    graph = tso.Graph([0], [1], 3)
    for has_gpu, product in (True, "MatMul"), (False, "Tso>Affine"):
        monkeypatch.setattr(target, "_sees_an_accelerator", lambda has_gpu=has_gpu: has_gpu)
        ops = forms.op_types(tf.function(lambda x: layer(x, graph)).get_concrete_function(x).graph)
        assert set(ops) & {"MatMul", "Tso>Affine"} == {product}

    module = tf.Module()
    module.weights = [weight.value for weight in layer.weights]
    module.serve = tf.function(lambda x: layer(x, graph), [tf.TensorSpec([3, 2])])
    tf.saved_model.save(module, tmp_path)
    assert b"Tso>Affine" not in (tmp_path / "saved_model.pb").read_bytes()

    inputs = [keras.Input([2]), tso.Graph.keras_input()]
    tso.export(keras.Model(inputs, layer(*inputs)), tmp_path)
    assert b"Tso>Affine" not in (tmp_path / "saved_model.pb").read_bytes()


def test_rows_of_another_width_are_refused_as_they_are_traced():
    layer, graph = tso.layers.GCNConv(4), tso.Graph([0], [1], 3)
    layer(tf.ones([3, 2]), graph)
    with pytest.raises(ValueError, match="Dimensions must be equal"):
        tf.function(lambda x: layer(x, graph)).get_concrete_function(tf.TensorSpec([3, 7]))
