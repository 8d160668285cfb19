"""PyTorch Geometric's samplers on pyg-lib, which has an environment of its own."""

import itertools
from typing import Any

import pyg_lib  # noqa: F401 -- Without it PyG would fall back to slower samplers.
import torch
from torch import Tensor
from torch_geometric import data, loader, nn, sampler

from python.benchmarks import workloads
from python.benchmarks.contenders import torch_training
from python.benchmarks.contenders.pyg import edge_index
from python.benchmarks.inputs import Array
from python.benchmarks.measure import Step, Ways, in_turn
from python.benchmarks.workloads import FANOUTS, LINKS, WIDTH

to_numpy, WAY = torch_training.to_numpy, "PyG with pyg-lib"


def _sampling(draw: sampler.NeighborSampler, batches: list[sampler.NodeSamplerInput]) -> Step:
    def run(seeds: sampler.NodeSamplerInput) -> None:
        draw.sample_from_nodes(seeds)

    return in_turn(run, batches)


def sample_typed(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    graph = data.HeteroData()
    graph["user"].num_nodes = graph["item"].num_nodes = size = len(x) // 2
    for key, ends in workloads.relations(src, dst, size).items():
        graph[tuple(key.split("__"))].edge_index = edge_index(*ends)
    all_seeds = torch.tensor(workloads.seed_batches(size))
    batches = [sampler.NodeSamplerInput(None, seeds, input_type="item") for seeds in all_seeds]
    yield WAY, _sampling(sampler.NeighborSampler(graph, list(FANOUTS)), batches)


def sample_in_time(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    time = torch.arange(len(src))
    graph = data.Data(edge_index=edge_index(src, dst), time=time, num_nodes=len(x))
    batches = [
        sampler.NodeSamplerInput(None, seeds, workloads.late_time(seeds, len(src)) - 1)
        for seeds in torch.tensor(workloads.seed_batches(len(x)))
    ]
    yield WAY, _sampling(sampler.NeighborSampler(graph, list(FANOUTS), time_attr="time"), batches)


def links(x: Array, src: Array, dst: Array, labels: Array) -> Ways:
    """It does not hide a batch's links from its sample, and so does less than the others."""
    graph = data.Data(torch.tensor(x), edge_index(src, dst))
    batches = loader.LinkNeighborLoader(
        graph, list(FANOUTS), neg_sampling="triplet", batch_size=LINKS
    )
    endless = itertools.chain.from_iterable(itertools.repeat(batches))
    layers = [nn.SAGEConv(WIDTH, WIDTH) for _ in FANOUTS]

    def hidden() -> Tensor:
        batch: Any = next(endless)
        rows = batch.x
        for hops, convolve in zip(range(len(layers), 0, -1), layers, strict=True):
            edges = batch.edge_index[:, : sum(batch.num_sampled_edges[:hops])]
            rows = convolve((rows, rows[: sum(batch.num_sampled_nodes[:hops])]), edges).relu_()
        targets = torch.cat([batch.dst_pos_index, batch.dst_neg_index])
        return rows[batch.src_index.repeat(2)] * rows[targets]

    truth = (torch.arange(2 * LINKS) < LINKS).float()
    yield WAY, torch_training.training(layers, hidden, [(truth,)] * 4, is_random=True)


OPS = [sample_typed, sample_in_time, links]
