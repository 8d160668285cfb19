"""A user's network on the rows of a graph's nodes."""

import keras
import tensorflow as tf

from tf_sparse_ops._src import fast_paths
from tf_sparse_ops._src.dense.functions import affine

# None of these makes a mask, so a `Sequential` of them is no more than each one in turn.
_SIMPLE_LAYERS = (
    keras.layers.Activation,
    keras.layers.BatchNormalization,
    keras.layers.Dense,
    keras.layers.Dropout,
    keras.layers.LayerNormalization,
    keras.layers.ReLU,
)


def apply_network(network: keras.Layer, rows: tf.Tensor) -> tf.Tensor:
    """`network(rows)`, in which an ordinary dense layer takes one pass over the rows."""
    is_plain = (
        fast_paths.is_on("gin_network")
        and network.built
        and network.dtype_policy.name == "float32"  # Quantizing changes the name too.
        and network.activity_regularizer is None
        and rows.dtype == tf.float32
        and rows.shape.rank == 2
    )
    if is_plain and type(network) is keras.layers.Dense:
        return _dense(network, rows)
    if is_plain and _is_simple_chain(network):
        for layer in network.layers:
            rows = apply_network(layer, rows)
        return rows
    return network(rows)


def _is_simple_chain(network: keras.Layer) -> bool:
    return (
        type(network) is keras.Sequential
        and all(type(layer) in _SIMPLE_LAYERS for layer in network.layers)
        and network.inputs[0].dtype == "float32"
    )


def _dense(layer: keras.layers.Dense, rows: tf.Tensor) -> tf.Tensor:
    if rows.shape[1] != layer.kernel.shape[0]:
        return layer(rows)  # Keras has the better message.
    is_relu = layer.activation is keras.activations.relu
    bias = None if layer.bias is None else tf.convert_to_tensor(layer.bias)
    output = affine([rows], [tf.convert_to_tensor(layer.kernel)], bias, is_relu)
    return output if is_relu else layer.activation(output)
