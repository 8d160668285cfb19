"""A training step of each layer, as a traced graph whose sizes are not known."""

from typing import NamedTuple
from unittest import mock

import keras
import tensorflow as tf

import tf_sparse_ops as tso
from tf_sparse_ops import layers
from tf_sparse_ops._src import target

IDS, LIST = tf.TensorSpec([None, 3], tf.int64), tf.TensorSpec([None], tf.int64)
RAGGED = tf.RaggedTensorSpec([None, None], tf.int64)
SPARSE = tf.SparseTensorSpec([None, None], tf.int64)
ROWS, WEIGHTS = tf.TensorSpec([None, 8]), tf.TensorSpec([None])
SEQUENCES = tf.RaggedTensorSpec([None, None, 8], ragged_rank=1)
GRAPH = [tf.TensorSpec([None], tf.uint32)] * len(tso.Graph._fields)
FORMS = {"one": LIST, "dense": IDS, "ragged": RAGGED, "sparse": SPARSE}


class Step(NamedTuple):
    make: object
    inputs: list
    keywords: dict = {}  # noqa: RUF012
    flags: dict = {}  # noqa: RUF012

    def traced(self, optimizer=None):
        layer, optimizer = self.make(), optimizer or tso.optimizers.Adam()

        def loss_of(inputs, keywords):
            inputs = [tso.as_graph(each) if isinstance(each, list) else each for each in inputs]
            given = tf.nest.flatten([inputs, keywords], expand_composites=True)
            rows = [each for each in given if each.dtype.is_floating]
            with tf.GradientTape() as tape:
                tape.watch(rows)
                outputs = tf.nest.flatten(layer(*inputs, **keywords, **self.flags, training=True))
                outputs = [getattr(each, "flat_values", each) for each in outputs] + layer.losses
                loss = sum(tf.reduce_sum(tf.cast(each, tf.float32) ** 2) for each in outputs)
            of_rows, of_weights = tape.gradient(loss, [rows, layer.trainable_weights])
            if of_weights:
                optimizer.apply(of_weights, layer.trainable_weights)
            return loss, [each for each in of_rows if each is not None]

        step = tf.function(loss_of, autograph=False)
        with mock.patch.object(target, "_sees_an_accelerator", return_value=True):
            return step.get_concrete_function(self.inputs, self.keywords).graph


def collection(forms, count=1, **options):
    inputs = {f"{form}{i}": FORMS[form] for form in forms for i in range(count)}
    tables = dict.fromkeys(inputs, tso.Table(9, 4, **options))
    features = {name: tso.Feature(name, "mean") for name in tables}
    return Step(lambda: layers.EmbeddingCollection(tables, features, concat=True), [inputs])


TABLES = {
    **{
        f"EmbeddingBag {form}": Step(lambda: layers.EmbeddingBag(9, 4, "mean"), [FORMS[form]])
        for form in ("dense", "ragged", "sparse")
    },
    **{
        f"HashedEmbeddingBag {form} {combiner}": Step(
            lambda combiner=combiner: layers.HashedEmbeddingBag(64, 4, combiner, padding_id=0),
            [FORMS[form]],
        )
        for form, combiner in [("dense", "single"), ("ragged", "max"), ("sparse", "single")]
    },
    "EmbeddingBag weighted": Step(
        lambda: layers.EmbeddingBag(9, 4, "mean"),
        [IDS],
        {"per_id_weights": tf.TensorSpec([None, 3])},
    ),
    "EmbeddingBag shards": Step(lambda: layers.EmbeddingBag(9, 4, num_shards=2), [IDS]),
    "HashedEmbeddingBag strings": Step(
        lambda: layers.HashedEmbeddingBag(64, 4), [tf.RaggedTensorSpec([None, None], tf.string)]
    ),
    "HashedFields": Step(lambda: layers.HashedFields(64, 4), [FORMS]),
    "HashedFields columns": Step(lambda: layers.HashedFields(64, 4), [IDS]),
    "EmbeddingCollection": collection(["one", "dense", "ragged"]),
    "EmbeddingCollection columns": collection(["one"], 3)._replace(inputs=[IDS]),
    "EmbeddingCollection sparse": collection(["sparse"]),
    "EmbeddingCollection hashed shards": collection(["ragged"], ids="hash", num_shards=2),
    "EmbeddingCollection dynamic": collection(["one"], ids="dynamic"),
}

ON_A_GRAPH = {
    "GCNConv": Step(lambda: layers.GCNConv(4), [ROWS, GRAPH]),
    "GCNConv weighted": Step(lambda: layers.GCNConv(4), [ROWS, GRAPH], {"edge_weight": WEIGHTS}),
    "LGConv": Step(layers.LGConv, [ROWS, GRAPH]),
    "SAGEConv": Step(lambda: layers.SAGEConv(4), [ROWS, GRAPH]),
    "SAGEConv max": Step(lambda: layers.SAGEConv(4, "max"), [ROWS, GRAPH]),
    "GINConv": Step(
        lambda: layers.GINConv(keras.layers.Dense(4), train_epsilon=True), [ROWS, GRAPH]
    ),
    "GATConv": Step(lambda: layers.GATConv(4, 2, dropout=0.5), [ROWS, GRAPH]),
    "GATConv weights": Step(
        lambda: layers.GATConv(4, 2), [ROWS, GRAPH], flags={"return_attention": True}
    ),
    "GATv2Conv": Step(lambda: layers.GATv2Conv(4, 2), [ROWS, GRAPH], {"edge_features": ROWS}),
    "TransformerConv": Step(
        lambda: layers.TransformerConv(4, 2), [ROWS, GRAPH], {"edge_features": ROWS}
    ),
    "RGCNConv": Step(lambda: layers.RGCNConv(4, 3, 2), [ROWS, GRAPH], {"edge_type": LIST}),
    "SendRecv": Step(lambda: layers.SendRecv("max", ties="split"), [ROWS, GRAPH]),
    "SendUERecv": Step(lambda: layers.SendUERecv("mul", "mean"), [ROWS, WEIGHTS, GRAPH]),
    "SendUERecv max": Step(
        lambda: layers.SendUERecv("div", "max", ties="split"), [ROWS, ROWS, GRAPH]
    ),
    "SendUV": Step(lambda: layers.SendUV("dot"), [ROWS, ROWS, GRAPH]),
    "EdgeSoftmax": Step(layers.EdgeSoftmax, [ROWS, GRAPH]),
}

OTHERS = {
    "GCNConv lists": Step(lambda: layers.GCNConv(4), [ROWS, LIST, LIST]),
    "GCNConv sparse": Step(lambda: layers.GCNConv(4), [tf.SparseTensorSpec([None, 8]), LIST, LIST]),
    "GATConv lists": Step(lambda: layers.GATConv(4, 2), [ROWS, LIST, LIST]),
    "EdgeSoftmax lists": Step(layers.EdgeSoftmax, [ROWS, LIST]),
    "TypedConv": Step(
        lambda: layers.TypedConv({"a__r__b": layers.SAGEConv(4)}),
        [{"a": ROWS, "b": ROWS}, {"a__r__b": GRAPH}],
    ),
    "Destinations": Step(layers.Destinations, [ROWS, GRAPH]),
    "DropEdge": Step(lambda: layers.DropEdge(0.5), [GRAPH, ROWS]),
    "GraphPool": Step(layers.GraphPool, [ROWS, LIST]),
    "RankAttention": Step(
        lambda: layers.RankAttention(4, 2), [ROWS, tf.TensorSpec([None, 5], tf.int64)]
    ),
    "ConcatDense": Step(lambda: layers.ConcatDense(4, "relu"), [(ROWS, ROWS)]),
    "SequenceAttention": Step(lambda: layers.SequenceAttention(2, 4), [SEQUENCES]),
    "PerPlace": Step(lambda: layers.PerPlace(keras.layers.Dense(4)), [SEQUENCES]),
    "Retrieval": Step(layers.Retrieval, [ROWS, ROWS, LIST], flags={"return_scores": True}),
    "Catalogue": Step(lambda: layers.Catalogue([1, 2], negatives=1), [LIST]),
    "StochasticCast": Step(lambda: layers.StochasticCast("bfloat16"), [ROWS]),
}

STEPS = TABLES | ON_A_GRAPH | OTHERS
