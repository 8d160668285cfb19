"""The model for tests/saved/0.2.0. It may change until those files are written."""

import keras

import tf_sparse_ops as tso
from tests.releases import v0_1_0
from tf_sparse_ops import layers, optimizers

INPUTS, LABELS = v0_1_0.INPUTS, v0_1_0.LABELS
checkpoint_of = tso.checkpoint


def model():
    older = v0_1_0.model()
    ids = older.inputs[0]
    columns = {"user": ids[:, 0], "item": ids[:, 1]}
    named = layers.HashedFields(16, 2, fields=list(columns), name="named", dtype="bfloat16")(
        columns
    )
    out = older.outputs[0] + keras.layers.Dense(1, name="top")(keras.layers.Flatten()(named))
    built = keras.Model(older.inputs, out)

    split = optimizers.Split(optimizers.Ftrl(0.1, warm_start=True), optimizers.Adagrad(0.1))
    by_name = keras.optimizers.OptimizerMap(
        split, {"named/.*": optimizers.Adam(0.1), "half/.*": optimizers.RowwiseAdagrad(0.1, 0.1)}
    )
    built.compile(optimizers.LossScaleOptimizer(keras.optimizers.MultiOptimizer(by_name)), "mse")
    built.optimizer.build(built.trainable_weights)
    return built
