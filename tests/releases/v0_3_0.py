"""The model for tests/saved/0.3.0: that of 0.2.0, and the layers that it lacks."""

import keras

from tests.releases import v0_2_0
from tests.releases.v0_2_0 import INPUTS, LABELS, checkpoint_of
from tf_sparse_ops import layers

__all__ = ["INPUTS", "LABELS", "checkpoint_of", "model"]


def model():
    older = v0_2_0.model()
    (out,) = older.outputs
    built = keras.Model(older.inputs, layers.ConcatDense(out.shape[1], name="last")([out, out**2]))
    built.compile(v0_2_0.optimizer(), "mse")
    built.optimizer.build(built.trainable_weights)
    return built
