"""The model in tests/saved/0.1.0. A checkpoint holds none, so this keeps the old defaults."""

import keras
import numpy as np
import tensorflow as tf

from tf_sparse_ops import layers, optimizers

INPUTS = [
    np.array([[1, 0, 4], [2, 2, 3], [0, 0, 0], [5, 1, 3]]),
    np.array([0, 1, 3, 3]),
    np.array([1, 0, 1, 2]),
]
LABELS = np.array([1, -1, 0.5, 2], np.float32)


def model():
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
    out = layers.RankAttention(1, max_rank=2, allow_gaps=True)(
        x, page_ids=src // 3, ranks=dst % 2 + 1
    )
    built = keras.Model([ids, src, dst], out)

    by_name = keras.optimizers.OptimizerMap(
        optimizers.RowwiseAdagrad(0.1, 0.1),
        {"(fields|plain)/.*": optimizers.Ftrl(0.1, beta=0.1, warm_start=False)},
    )
    built.compile(optimizers.LossScaleOptimizer(keras.optimizers.MultiOptimizer(by_name)), "mse")
    built.optimizer.build(built.trainable_weights)
    return built


def checkpoint_of(model):
    inner = list(model.optimizer.inner_optimizer.optimizers)
    return tf.train.Checkpoint(model=model, optimizers=inner)
