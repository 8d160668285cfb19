"""The model in tests/saved/0.2.0. A checkpoint holds none, so this stays the same model."""

import keras

import tf_sparse_ops as tso
from tests.releases import v0_1_0
from tf_sparse_ops import layers, optimizers

INPUTS, LABELS = v0_1_0.INPUTS, v0_1_0.LABELS
checkpoint_of = tso.checkpoint


def packed(ids, mode):
    bag = layers.EmbeddingBag(6, 3, name=mode, trainable=False)
    bag.build(ids.shape)
    bag.quantize(mode)
    return bag(ids)


def model():
    older = v0_1_0.model()
    ids = older.inputs[0]
    columns = {"user": ids[:, 0], "item": ids[:, 1]}
    named = layers.HashedFields(16, 2, fields=list(columns), name="named", dtype="bfloat16")(
        columns
    )
    tables = {
        "user": tso.Table(6, 2, ids="dynamic", admit_after=2, shared_rows=2),
        "item": tso.Table(5, 3, ids="hash", num_shards=2),
        "plain": tso.Table(4, 1, unknown="skip"),
    }
    features = {
        "user": "user",
        "item": "item",
        "all": tso.Feature("plain", "single", max_length=2),
    }
    found = layers.EmbeddingCollection(tables, features)(columns | {"all": ids})
    last = keras.layers.SimpleRNN(1, unroll=True)(found.pop("all"))
    parts = keras.layers.Flatten()(named), last, packed(ids, "int8"), packed(ids, "int4")
    joined = keras.layers.Concatenate()([*parts, *found.values()])
    edges = _, dst = older.inputs[1:]
    x = layers.GINConv(keras.layers.Dense(2), train_epsilon=True)(joined, *edges)
    x = layers.GATv2Conv(1, 2, dropout=0.25)(x, *edges, edge_features=x)
    x = layers.TransformerConv(1, 2)(x + layers.LGConv()(x, *edges), *edges)
    x = layers.RGCNConv(2, 3, num_bases=2)(x, *edges, edge_type=dst)
    joined = layers.GraphPool()(x, dst * 0 + 1)
    out = older.outputs[0] + keras.layers.Dense(1, name="top")(joined)
    built = keras.Model(older.inputs, out)
    built.compile(optimizer(), "mse")
    built.optimizer.build(built.trainable_weights)
    return built


def optimizer():
    split = optimizers.Split(optimizers.Ftrl(0.1, warm_start=True), optimizers.Adagrad(0.1))
    by_name = keras.optimizers.OptimizerMap(
        split, {"named/.*": optimizers.Adam(0.1), "half/.*": optimizers.RowwiseAdagrad(0.1, 0.1)}
    )
    return optimizers.LossScaleOptimizer(keras.optimizers.MultiOptimizer(by_name))
