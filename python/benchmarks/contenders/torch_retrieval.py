"""Retrieval and sequence models in PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from python.benchmarks.contenders import pytorch
from python.benchmarks.inputs import Array
from python.benchmarks.measure import Ways, in_turn
from python.benchmarks.retrieval_cases import HEADS, WIDTH

to_numpy = pytorch.to_numpy


def search(queries: Array, items: Array, targets: Array) -> Ways:
    def whole(queries: Tensor, items: Tensor) -> Tensor:
        return (queries @ items.T).topk(20).values

    def in_blocks(queries: Tensor, items: Tensor) -> Tensor:
        return torch.cat([whole(queries, block) for block in items.split(8000)], 1).topk(20).values

    ways = {"product and topk": whole, "the same in blocks": in_blocks}
    return pytorch.ways(ways, [queries, items], None)


def softmax(queries: Array, items: Array, targets: Array) -> Ways:
    right = torch.tensor(targets)
    ways = {"cross-entropy": lambda q, i: cross_entropy(q @ i.T, right, reduction="none")}
    return pytorch.ways(ways, [queries, items], np.ones(len(queries), np.float32))


def _padded_attention(lengths: Tensor) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """With the padding at the end, the causal mask is all that is needed."""
    shape = len(lengths), int(lengths.max())
    real = (torch.arange(shape[1]) < lengths[:, None]).flatten().nonzero()[:, 0]

    def padded(x: Tensor) -> Tensor:
        rows = x.new_zeros(shape[0] * shape[1], *x.shape[1:]).index_copy_(0, real, x)
        return rows.unflatten(0, shape).transpose(1, 2)

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        out = scaled_dot_product_attention(*map(padded, (query, key, value)), is_causal=True)
        return out.transpose(1, 2).flatten(0, 1).index_select(0, real)

    return attend


def sequences(query: Array, key: Array, value: Array, upstream: Array, lengths: Array) -> Ways:
    sizes = torch.tensor(lengths)
    offsets = nn.functional.pad(sizes.cumsum(0), (1, 0))

    def nested(*arrays: Tensor) -> Tensor:
        parts = (torch.nested.nested_tensor_from_jagged(x, offsets).transpose(1, 2) for x in arrays)
        return scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).values()

    ways = {"padded attention": _padded_attention(sizes), "nested attention": nested}
    return pytorch.ways(ways, [query, key, value], upstream)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.mix = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.5))
        hidden, out = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.LayerNorm(WIDTH), hidden, nn.ReLU(), out, nn.Dropout(0.5))

    def forward(self, x: Tensor, attend: Callable[..., Tensor]) -> Tensor:
        x = x + self.mix(attend(*self.project(x).view(len(x), 3, HEADS, -1).unbind(1)).flatten(1))
        return x + self.feed(x)


def next_item(seen: Array, targets: Array, lengths: Array, catalogue: Array) -> Ways:
    """Only the attention sees padding. Dropout is random, so the losses are not compared."""
    items, places = nn.Embedding(int(catalogue.max()) + 1, WIDTH), nn.Embedding(50, WIDTH)
    first, last = nn.Sequential(nn.LayerNorm(WIDTH), nn.Dropout(0.5)), nn.LayerNorm(WIDTH)
    blocks = nn.ModuleList([_Block(), _Block()])
    nn.init.uniform_(items.weight, -0.05, 0.05)
    everything = nn.ModuleList([items, places, first, blocks, last])
    adam = torch.optim.Adam(everything.parameters(), fused=True)

    def run(batch: tuple[Tensor, Tensor, Tensor]) -> None:
        seen, targets, sizes = batch
        numbers = torch.arange(len(seen)) - (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
        x, attend = first(items(seen) + places(numbers)), _padded_attention(sizes)
        for block in blocks:
            x = block(x, attend)
        adam.zero_grad()
        cross_entropy(last(x) @ items.weight.T, targets).backward()
        adam.step()

    parts = (torch.tensor(each).split(lengths.sum(axis=1).tolist()) for each in (seen, targets))
    yield "PyTorch", in_turn(run, list(zip(*parts, torch.tensor(lengths), strict=True)))


OPS = [search, softmax, sequences, next_item]
