"""The Keras masks of a collection's sequences, in a functional model."""

from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.layers import get_keras_mask
from tf_sparse_ops._src.kernel_layer import serializable


@serializable
class MaskOf(keras.Operation):
    """The mask that a sequence carries. Only the lookup can tell which ids had a row."""

    def call(self, sequence: tf.Tensor) -> tf.Tensor:
        mask = get_keras_mask(sequence)
        return tf.ones(tf.shape(sequence)[:-1], tf.bool) if mask is None else mask

    def compute_output_spec(self, sequence: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(sequence.shape[:-1], "bool")

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name}
