"""GINConv runs ordinary dense layers itself, which must not change what a network means."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf_sparse_ops as tso
from tests.support import assert_close, raises

SRC, DST, NODES = np.array([0, 0, 1, 2, 3, 4]), np.array([1, 2, 2, 0, 0, 3]), 6


class Doubled(layers.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


def chain(*middle, **options):
    first, last = layers.Dense(5, "relu", bias_initializer="random_normal"), layers.Dense(3)
    network = keras.Sequential([first, *middle, last])
    for name, value in options.items():
        setattr(network, name, value)
    return network


def quantized():
    (layer := layers.Dense(3)).build((None, 4))
    layer.quantize("int8")
    return layer


NETWORKS = {
    "chain": chain,
    "normalised": lambda: chain(layers.BatchNormalization(), layers.Activation("tanh")),
    "masked": lambda: keras.Sequential(
        [layers.Masking(), layers.Dense(3), layers.BatchNormalization()]
    ),
    "half_input": lambda: keras.Sequential([keras.Input([4], dtype="float16"), layers.Dense(3)]),
    "regularised": lambda: layers.Dense(3, kernel_regularizer="l2", activity_regularizer="l1"),
    "regularised_chain": lambda: chain(activity_regularizer=keras.regularizers.L1()),
    "no_bias": lambda: layers.Dense(3, layers.LeakyReLU(), use_bias=False),
    "lora": lambda: layers.Dense(3, lora_rank=2),
    "subclass": lambda: chain(Doubled(2)),
    "mixed": lambda: chain(layers.Dense(2, dtype="mixed_bfloat16")),
    "quantized": quantized,
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", NETWORKS)
def test_outputs_losses_and_gradients_are_those_of_calling_the_network(rng, kind, training):
    network = NETWORKS[kind]()
    layer = tso.layers.GINConv(network)
    x = tf.constant(rng.normal(size=(NODES, 4)) * (np.arange(NODES) < 5)[:, None], tf.float32)
    layer(x, SRC, DST)
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(size=weight.shape))
    start, upstream = layer.get_weights(), np.float32(rng.normal(size=(NODES, 3)))
    adjacency = np.eye(NODES, dtype=np.float32)
    adjacency[DST, SRC] += 1

    def results(model, call):
        layer.set_weights(start)
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = call()
            loss = tf.reduce_sum(output * upstream) + sum(model.losses)
        grads = tape.gradient(loss, [x, *layer.trainable_weights])
        return [
            output,
            loss,
            *grads,
            *(tf.identity(w) for w in layer.weights if w.dtype == "float32"),
        ]

    sums = tf.constant(adjacency)
    wanted = results(network, lambda: network(sums @ x, training=training))
    found = results(layer, lambda: layer(x, SRC, DST, training=training))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_close(ours, np.asarray(theirs))


def test_a_network_of_another_width_is_refused_in_the_words_of_keras():
    (network := layers.Dense(3)).build((None, 5))
    with raises(ValueError, "expected axis -1 of input shape to have value 5"):
        tso.layers.GINConv(network)(tf.ones([NODES, 4]), SRC, DST)
