"""DGL, with its graphs' formats and GCN's normalisation worked out beforehand."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

os.environ["DGLBACKEND"] = "pytorch"

import dgl
import dgl.nn
import torch
from torch import Tensor

from python.benchmarks import workloads
from python.benchmarks.contenders import torch_training
from python.benchmarks.inputs import Array
from python.benchmarks.measure import Ways, in_turn
from python.benchmarks.workloads import FANOUTS, HEADS, LINKS, WIDTH

to_numpy = torch_training.to_numpy


class _GCNConv(torch.nn.Linear):
    def forward(self, graph: dgl.DGLGraph, x: Tensor) -> Tensor:
        scale = graph.ndata["scale"]
        return super().forward(scale * dgl.ops.copy_u_sum(graph, scale * x))


class _GATv2Conv(torch.nn.Module):
    """DGL's lacks the last bias."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = dgl.nn.GATv2Conv(width, WIDTH // HEADS, HEADS, allow_zero_in_degree=True)
        self.bias = torch.nn.Parameter(torch.empty(WIDTH))

    def forward(self, graph: dgl.DGLGraph, x: Tensor) -> Tensor:
        return self.attend(graph, x).flatten(1) + self.bias


_LAYERS = {
    "GCN": lambda width: _GCNConv(width, WIDTH),
    "GraphSAGE": lambda width: dgl.nn.SAGEConv(width, WIDTH, "mean"),
    "GAT": lambda width: dgl.nn.GATConv(width, WIDTH // HEADS, HEADS, allow_zero_in_degree=True),
    "GATv2": _GATv2Conv,
}


def _graph(src: Array, dst: Array, nodes: int) -> dgl.DGLGraph:
    return dgl.graph((torch.tensor(src), torch.tensor(dst)), num_nodes=nodes, idtype=torch.int32)


def _through(layers: Sequence[torch.nn.Module], graphs: Sequence[Any], x: Tensor) -> Tensor:
    for layer, graph in zip(layers, graphs, strict=True):
        x = layer(graph, x).flatten(1).relu()
    return x


def nodes(x: Array, src: Array, dst: Array, labels: Array, layer: str) -> Ways:
    graph = _graph(src, dst, len(x))
    if layer != "GraphSAGE":
        graph = graph.remove_self_loop().add_self_loop()
    graph.ndata["scale"] = graph.in_degrees().float().rsqrt()[:, None]
    graph.create_formats_()
    layers = [_LAYERS[layer](width) for width in (x.shape[1], WIDTH)]
    batches = [(torch.tensor(x), torch.tensor(labels).float())] * 2
    yield (
        "DGL",
        torch_training.training(layers, lambda x: _through(layers, [graph] * 2, x), batches),
    )


def _sampler(x: Array, src: Array, dst: Array) -> tuple[Any, list[Tensor]]:
    graph = _graph(src, dst, len(x)).long().formats("csc")  # Its fused sampler needs int64.
    sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1])
    seeds = torch.tensor(workloads.seed_batches(len(x)))
    return lambda seeds: sampler.sample_blocks(graph, seeds), list(seeds)


def sample(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    draw, batches = _sampler(x, src, dst)

    def run(seeds: Tensor) -> None:
        draw(seeds)

    yield "DGL", in_turn(run, batches)


def sampled(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    (draw, all_seeds), rows, targets = _sampler(x, src, dst), torch.tensor(x), torch.tensor(labels)
    layers = [_LAYERS["GraphSAGE"](WIDTH) for _ in FANOUTS]

    def hidden(seeds: Tensor) -> Tensor:
        sources, _, blocks = draw(seeds)
        return _through(layers, blocks, rows.index_select(0, sources))

    batches = [(seeds, targets[seeds].float()) for seeds in all_seeds]
    yield "DGL", torch_training.training(layers, hidden, batches, is_random=True)


def sample_typed(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    relations = workloads.relations(src, dst, size := len(x) // 2)
    ends = {tuple(key.split("__")): tuple(map(torch.tensor, own)) for key, own in relations.items()}
    graph = dgl.heterograph(ends, {"user": size, "item": size}).formats("csc")
    sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1])

    def run(seeds: Tensor) -> None:
        sampler.sample_blocks(graph, {"item": seeds})

    yield "DGL", in_turn(run, list(torch.tensor(workloads.seed_batches(size))))


def links(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    graph, rows = _graph(src, dst, len(x)).long(), torch.tensor(x)
    graph.create_formats_()
    sampler = dgl.dataloading.as_edge_prediction_sampler(
        dgl.dataloading.NeighborSampler(FANOUTS[::-1]),
        exclude="self",
        negative_sampler=dgl.dataloading.negative_sampler.PerSourceUniform(1),
    )
    endless = itertools.cycle(torch.arange(1000 * LINKS).split(LINKS))
    layers = [_LAYERS["GraphSAGE"](WIDTH) for _ in FANOUTS]

    def hidden() -> Tensor:
        sources, true, false, blocks = sampler.sample(graph, next(endless))
        out = _through(layers, blocks, rows.index_select(0, sources))
        first, second = map(torch.cat, zip(true.edges(), false.edges(), strict=True))
        return out[first] * out[second]

    truth = (torch.arange(2 * LINKS) < LINKS).float()
    yield "DGL", torch_training.training(layers, hidden, [(truth,)] * 4, is_random=True)


OPS = [nodes, sample, sampled, sample_typed, links]
