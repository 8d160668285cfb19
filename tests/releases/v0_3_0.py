"""The model for tests/saved/0.3.0: that of 0.2.0, and the layers that it lacks."""

import keras
import tensorflow as tf

import tf_sparse_ops as tso
from tests.releases import v0_2_0
from tests.releases.v0_2_0 import INPUTS, LABELS, checkpoint_of
from tf_sparse_ops import layers

__all__ = ["INPUTS", "LABELS", "checkpoint_of", "model"]


@keras.saving.register_keras_serializable("tests")
class Edges(layers.GraphLayer):
    def call(self, src, dst, x):
        return tso.Graph(src, dst, tf.shape(x)[0])


def model():
    older = v0_2_0.model()
    (out,) = older.outputs
    x = layers.ConcatDense(out.shape[1], name="last")([out, out**2])
    graph = Edges()(*older.inputs[1:], x)
    typed = layers.TypedConv({"a__r__a": layers.SAGEConv(1)})
    x = (
        layers.Destinations()(x, graph)
        + typed({"a": x}, {"a__r__a": layers.DropEdge(0.25)(graph)})["a"]
    )
    places = layers.SequenceAttention(1, 2)(layers.PerPlace(keras.layers.Dense(2))(x[:, :, None]))
    ids, _ = layers.Catalogue([3, 5, 8], negatives=1)(older.inputs[0][:, 0] * 0 + 5)
    items = layers.EmbeddingBag(9, 2, "single")(ids)
    scores, _ = layers.Retrieval(1)(
        keras.layers.Masking()(places), items, ids=ids, return_scores=True
    )
    built = tso.GraphModel(older.inputs, x + scores)
    built.compile(v0_2_0.optimizer(), "mse")
    built.optimizer.build(built.trainable_weights)
    return built
