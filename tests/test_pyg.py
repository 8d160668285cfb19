"""The convolutions against PyTorch Geometric's, on the same weights."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_close, to_numpy

from tf_sparse_ops.layers import GATConv, GCNConv, SAGEConv

pyg = pytest.importorskip("torch_geometric.nn")
torch = pytest.importorskip("torch")

# Each of our weights: the name of PyG's, and whether that is transposed.
GCN = {"kernel": ("lin.weight", True), "bias": ("bias", False)}
SAGE = {
    "kernel": ("lin_l.weight", True),
    "root_kernel": ("lin_r.weight", True),
    "bias": ("lin_l.bias", False),
}
GAT = GCN | {"src_attention": ("att_src", False), "dst_attention": ("att_dst", False)}
PAIRED_GAT = GAT | {"kernel": ("lin_src.weight", True), "dst_kernel": ("lin_dst.weight", True)}


def edges(rng, loops=(0, 0, 3)):
    """Among 7 of 9 nodes, with repeated edges and these self loops."""
    pairs = rng.integers(7, size=(30, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return rng.permutation(np.concatenate([pairs, pairs[:5], np.transpose([loops, loops])])).T


def compare(rng, ours, theirs, names, features, index, edge_weight=None):
    inputs = features + [edge_weight] * (edge_weight is not None)
    our_inputs = [tf.constant(value) for value in inputs]
    their_inputs = [torch.tensor(value, requires_grad=True) for value in inputs]

    def call(layer, values, *edges):
        x = tuple(values[:2]) if len(features) == 2 else values[0]
        return layer(x, *edges, **{} if edge_weight is None else {"edge_weight": values[-1]})

    call(ours, our_inputs, *index)
    parameters = dict(theirs.double().named_parameters())
    assert len(ours.weights) == len(parameters)
    their_weights = []
    for weight in ours.weights:
        weight.assign(rng.normal(size=weight.shape))
        name, transposed = names[weight.name]
        value = weight.numpy().T if transposed else weight.numpy()
        parameters[name].data = torch.tensor(value).reshape(parameters[name].shape)
        their_weights.append((parameters[name], transposed))

    with tf.GradientTape() as tape:
        tape.watch(our_inputs)
        out = call(ours, our_inputs, *index)
    expected, upstream = call(theirs, their_inputs, torch.tensor(index)), rng.normal(size=out.shape)
    assert_close(out, expected.detach())
    expected.backward(torch.tensor(upstream))
    their_grads = [x.grad for x in their_inputs] + [
        w.grad.T if t else w.grad for w, t in their_weights
    ]
    grads = tape.gradient(out, our_inputs + ours.weights, tf.constant(upstream))
    for grad, wanted in zip(grads, their_grads, strict=True):
        assert_close(grad, to_numpy(wanted.reshape(tuple(grad.shape)).numpy()))


@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_gcn(rng, loops, weighted):
    # Where a loop is replaced by a later one, PyG still gives its weight a gradient.
    index = edges(rng, (0, 3)) if weighted and loops else edges(rng)
    ours, theirs = (
        GCNConv(4, add_self_loops=loops, dtype="float64"),
        pyg.GCNConv(5, 4, add_self_loops=loops),
    )
    weights = rng.uniform(1, 2, index.shape[1]) if weighted else None
    compare(rng, ours, theirs, GCN, [rng.normal(size=(9, 5))], index, weights)


@pytest.mark.parametrize("aggregator", ["sum", "mean", "max"])
@pytest.mark.parametrize("paired", [True, False])
def test_sage(rng, aggregator, paired):
    features = [rng.choice([-1.0, 1.0, 2.0], (9, 5)), rng.normal(size=(8, 3))][: 1 + paired]
    theirs = pyg.SAGEConv((5, 3) if paired else 5, 4, aggregator)
    compare(rng, SAGEConv(4, aggregator, dtype="float64"), theirs, SAGE, features, edges(rng))


@pytest.mark.parametrize("concat", [True, False])
@pytest.mark.parametrize(("loops", "paired"), [(True, False), (False, False), (True, True)])
def test_gat(rng, concat, loops, paired):
    features = [rng.normal(size=(9, 5)), rng.normal(size=(8, 3))][: 1 + paired]
    ours = GATConv(4, 3, concat, add_self_loops=loops, dtype="float64")
    theirs = pyg.GATConv((5, 3) if paired else 5, 4, 3, concat, add_self_loops=loops and not paired)
    compare(rng, ours, theirs, PAIRED_GAT if paired else GAT, features, edges(rng))
