"""The convolutions against results recorded from PyTorch Geometric, on the same weights."""

import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, recorded_cases
from tf_sparse_ops.layers import GATConv, GCNConv, SAGEConv

LAYERS = {
    "GCNConv": lambda: GCNConv(6, dtype="float64"),
    "GCNConv-weighted": lambda: GCNConv(6, dtype="float64"),
    "SAGEConv": lambda: SAGEConv(6, dtype="float64"),
    "GATConv": lambda: GATConv(3, heads=2, dtype="float64"),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("grouped", [False, True])
def test_outputs_and_gradients_agree(shared, name, grouped):
    case, layer = recorded_cases(shared / "cases/pyg.npz", name)[name], LAYERS[name]()
    x, edges = tf.constant(case["x"]), (case["src"], case["dst"])
    edges = [tso.Graph(*edges, len(x))] if grouped else edges
    options = {key: case[key] for key in case.keys() & {"edge_weight"}}
    layer.build(tuple(x.shape))
    names = [weight.name for weight in layer.weights]
    assert {f"w.{name}" for name in names} == {key for key in case if key.startswith("w.")}
    layer.set_weights([case[f"w.{name}"] for name in names])

    with tf.GradientTape() as tape:
        tape.watch(x)
        out = layer(x, *edges, **options)
    grads = tape.gradient(out, [x, *layer.weights], tf.constant(case["dout"]))
    keys = ["out", "dx", *(f"dw.{name}" for name in names)]
    for actual, key in zip([out, *grads], keys, strict=True):
        assert_close(actual, case[key])
