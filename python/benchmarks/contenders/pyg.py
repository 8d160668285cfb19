"""PyTorch Geometric, with a CSR matrix and GCN's normalisation worked out beforehand."""

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.utils import to_torch_csr_tensor

from python.benchmarks import workloads
from python.benchmarks.contenders import torch_training
from python.benchmarks.inputs import Array
from python.benchmarks.measure import Ways
from python.benchmarks.workloads import GIN_LAYERS, WIDTH

to_numpy = torch_training.to_numpy


def edge_index(src: Array, dst: Array) -> Tensor:
    return torch.stack([torch.tensor(src), torch.tensor(dst)])


def nodes(x: Array, src: Array, dst: Array, labels: Array, layer: str) -> Ways:
    edges, weights, widths = edge_index(src, dst), None, (x.shape[1], WIDTH)
    if layer == "GCN":
        edges, weights = nn.conv.gcn_conv.gcn_norm(edges, num_nodes=len(x))
        layers = [nn.GCNConv(width, WIDTH, normalize=False) for width in widths]
    else:
        layers = [nn.SAGEConv(width, WIDTH) for width in widths]
    matrix = to_torch_csr_tensor(edges.flip(0), weights, len(x))

    def hidden(x: Tensor) -> Tensor:
        for convolve in layers:
            x = convolve(x, matrix).relu_()
        return x

    batches = [(torch.tensor(x), torch.tensor(labels).float())] * 2
    yield "PyG", torch_training.training(layers, hidden, batches)


def molecules(**arrays: Array) -> Ways:
    layers = [
        nn.GINConv(nn.MLP([width, WIDTH, WIDTH], norm=None, plain_last=False))
        for width in [9] + [WIDTH] * (GIN_LAYERS - 1)
    ]

    def hidden(x: Tensor, edges: Tensor, graph_of: Tensor) -> Tensor:
        for convolve in layers:
            x = convolve(x, edges)
        return nn.global_add_pool(x, graph_of)

    batches = [
        (torch.tensor(x), edge_index(src, dst), torch.tensor(graph_of), torch.tensor(labels))
        for x, src, dst, graph_of, labels in workloads.molecule_batches(arrays)
    ]
    yield "PyG", torch_training.training(layers, hidden, batches)


OPS = [nodes, molecules]
