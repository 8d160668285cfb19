"""The convolutions against results recorded from PyTorch Geometric, on the same weights."""

from contextlib import nullcontext

import keras
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, recorded_cases
from tf_sparse_ops.layers import (
    GATConv,
    GATv2Conv,
    GCNConv,
    GINConv,
    LGConv,
    RGCNConv,
    SAGEConv,
    TransformerConv,
)

LAYERS = {
    "GCNConv": lambda: GCNConv(6),
    "GCNConv-weighted": lambda: GCNConv(6),
    "LGConv": LGConv,
    "SAGEConv": lambda: SAGEConv(6),
    "GATConv": lambda: GATConv(3, heads=2),
    "GATv2Conv": lambda: GATv2Conv(3, heads=2),
    "GATv2Conv-edges": lambda: GATv2Conv(3, heads=2, add_self_loops=False),
    "TransformerConv": lambda: TransformerConv(3, heads=2),
    "TransformerConv-edges": lambda: TransformerConv(3, heads=2),
    "GINConv": lambda: GINConv(keras.layers.Activation("tanh"), 0.25),
    "GINConv-edges": lambda: GINConv(keras.layers.Activation("tanh"), 0.25),
    "RGCNConv": lambda: RGCNConv(6, 4),
    "RGCNConv-bases": lambda: RGCNConv(6, 4, num_bases=2),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("form", ["lists", "graph", "portable"])
def test_outputs_and_gradients_agree(shared, name, form):
    keras.config.set_dtype_policy("float64")
    case, layer = recorded_cases(shared / "cases/pyg.npz", name)[name], LAYERS[name]()
    x, edges = tf.constant(case["x"]), (case["src"], case["dst"])
    edges = edges if form == "lists" else [tso.Graph(*edges, len(x))]
    options = {
        key: case[key] for key in case.keys() & {"edge_weight", "edge_features", "edge_type"}
    }
    layer(x, *edges, **options)
    names = [weight.name for weight in layer.weights]
    assert {f"w.{name}" for name in names} == {key for key in case if key.startswith("w.")}
    layer.set_weights([case[f"w.{name}"] for name in names])

    with tf.GradientTape() as tape, tso.portable() if form == "portable" else nullcontext():
        tape.watch(x)
        out = layer(x, *edges, **options)
    grads = tape.gradient(out, [x, *layer.weights], tf.constant(case["dout"]))
    keys = ["out", "dx", *(f"dw.{name}" for name in names)]
    for actual, key in zip([out, *grads], keys, strict=True):
        assert_close(actual, case[key])
