"""Rank attention and the stochastic cast."""

from collections.abc import Iterator
from functools import partial

import torch
from bridge import Kernels
from comparison import Comparison, Step, both, differentiable_cases, into
from torch import Tensor


def rank_attention(run: Kernels, scale: float) -> Iterator[Comparison]:
    pages, ranks, features, units = int(5334 * scale), 3, 128, 64
    items = pages * ranks
    x, grad = torch.randn(items, features), torch.randn(items, units)
    blocks = torch.randn(ranks * ranks * features, units)
    on_page = torch.randperm(items).view(pages, ranks)
    table = torch.empty(items, 2 * ranks + 1, dtype=torch.int64)
    table[on_page, 0] = table[:, 1::2] = torch.arange(ranks) + 1
    table[on_page, 2::2] = on_page[:, None]

    def pairs() -> tuple[Tensor, Tensor]:
        return ((table[:, :1] - 1) * ranks + table[:, 1::2] - 1).flatten(), table[:, 2::2].flatten()

    def multiply_then_gather(x: Tensor, blocks: Tensor) -> Tensor:
        block, row = pairs()
        products = (x @ blocks.view(-1, features, units).transpose(0, 1).flatten(1)).view(-1, units)
        return products.index_select(0, row * ranks**2 + block).view(items, ranks, units).sum(1)

    def scatter_then_multiply(x: Tensor, blocks: Tensor) -> Tensor:
        block, row = pairs()
        places = torch.arange(items * ranks) // ranks * ranks**2 + block
        spread = torch.zeros(items * ranks**2, features).index_add_(
            0, places, x.index_select(0, row)
        )
        return spread.view(items, -1) @ blocks

    forward = into(run, "rank", x, table, blocks, out=torch.empty_like(grad))
    backward = both(
        into(run, "rank_input_grad", grad, table, blocks, out=torch.empty_like(x)),
        into(run, "rank_blocks_grad", x, table, grad, out=torch.empty_like(blocks)),
    )
    moved = ranks * x.nbytes + grad.nbytes + table.nbytes
    yield from differentiable_cases(
        "rank attention",
        2,
        (moved, 2 * moved),
        forward,
        backward,
        [multiply_then_gather, scatter_then_multiply],
        [x, blocks],
        grad,
    )


def stochastic_cast(run: Kernels, scale: float) -> Iterator[Comparison]:
    x = torch.rand(int(2**26 * scale)) * 100
    copy = torch.empty_like(x)

    def unbiased(cast: Step) -> bool:
        error = cast()[0].float() - x
        return bool(error.abs().max() < 1 and error.mean().abs() < 0.005)

    for name in ("int8", "bfloat16"):
        out = torch.empty_like(x, dtype=getattr(torch, name))
        cast, moved = into(run, f"cast_{name}", x, out=out), x.nbytes + out.nbytes
        peers: dict[str, Step] = {"copy, by bandwidth": lambda: [copy.copy_(x)]}
        yield Comparison(
            f"stochastic cast to {name}",
            0.7,
            moved,
            cast,
            peers,
            partial(unbiased, cast),
            moved / (2 * x.nbytes),
        )
