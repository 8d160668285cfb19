"""Writes the files that test_saved_files.py loads: one folder for each release, never rewritten.

PYTHONPATH=tests python -m saved_files
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_sparse_ops as tso
from tf_sparse_ops import layers, optimizers

FOLDER = Path(__file__).with_name("saved")
INPUTS = [
    np.array([[1, 0, 4], [2, 2, 3], [0, 0, 0], [5, 1, 3]]),
    np.array([0, 1, 3, 3]),
    np.array([1, 0, 1, 2]),
]
LABELS = np.array([1, -1, 0.5, 2], np.float32)


def model_of_every_layer():
    """Checkpoints hold no model, so this has to stay as it is."""
    ids = keras.Input([3], dtype="int64", name="ids")
    src, dst = (keras.Input([], dtype="int64", name=name) for name in ("src", "dst"))
    options = {"embeddings_initializer": "glorot_normal"}
    fields = layers.HashedFields(16, 2, seed=3, name="fields", **options)(ids)
    sequence = layers.HashedEmbeddingBag(8, 2, "single", padding_id=0, hash="linear", **options)
    x = layers.EmbeddingBag(6, 2, "sqrtn", num_shards=2, name="plain", **options)(ids)
    x = layers.StochasticCast("float16", seed=1)(x)
    x = keras.ops.cast(x, "float32") + keras.ops.sum(fields, axis=1)
    x += layers.EmbeddingBag(6, 2, "max", dtype="bfloat16", name="half", **options)(ids)
    x += keras.ops.sum(sequence(ids), axis=1)
    shares = layers.EdgeSoftmax()(layers.SendUV("dot")(x, x, src, dst), dst)
    x += layers.SendUERecv("mul", "mean")(x, shares, src, dst)
    x += layers.SendRecv("max", ties="split")(x, src, dst)
    for convolution in layers.GCNConv(2), layers.SAGEConv(2), layers.GATConv(1, 2, dropout=0.25):
        x += convolution(x, src, dst)
    out = layers.RankAttention(1, max_rank=2)(x, page_ids=src // 3, ranks=dst % 2 + 1)
    model = keras.Model([ids, src, dst], out)

    by_name = keras.optimizers.OptimizerMap(
        optimizers.RowwiseAdagrad(0.1, 0.1), {"(fields|plain)/.*": optimizers.Ftrl(0.1, beta=0.1)}
    )
    model.compile(optimizers.LossScaleOptimizer(keras.optimizers.MultiOptimizer(by_name)), "mse")
    model.optimizer.build(model.trainable_weights)
    return model


def checkpoint_of(model):
    inner = list(model.optimizer.inner_optimizer.optimizers)
    return tf.train.Checkpoint(model=model, optimizers=inner)


def saved_model_of(model):
    def train(inputs, labels):
        with tf.GradientTape() as tape:
            loss = model.optimizer.scale_loss(
                model.compute_loss(y=labels, y_pred=call(inputs, True))
            )
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights))

    def call(inputs, training=False):
        return model(inputs, training=training)

    specs = [tf.TensorSpec.from_tensor(tf.constant(array)) for array in INPUTS]
    module = tf.Module()
    state = model.variables + model.metrics_variables + model.optimizer.variables
    module.state = [variable.value for variable in state]
    module.predict_on_batch = tf.function(lambda inputs: call(inputs), [specs], autograph=False)
    module.train_on_batch = tf.function(train, [specs, tf.TensorSpec([4])], autograph=False)
    return module


def outputs_around_a_step(model):
    """The second depends on the state of every optimizer and random stream."""
    before = model.predict_on_batch(INPUTS)
    model.train_on_batch(INPUTS, LABELS)
    return np.array([before, model.predict_on_batch(INPUTS)])


def write(folder):
    folder.mkdir(parents=True)
    keras.utils.set_random_seed(0)
    model = model_of_every_layer()
    model.train_on_batch(INPUTS, LABELS)
    model.save(folder / "model.keras")
    checkpoint_of(model).write(str(folder / "checkpoint"))
    tf.saved_model.save(saved_model_of(model), folder / "saved_model")
    np.savetxt(folder / "outputs.txt", outputs_around_a_step(model)[..., 0], "%.9g")


if __name__ == "__main__":
    write(FOLDER / tso.__version__)
