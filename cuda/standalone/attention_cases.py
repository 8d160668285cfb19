"""Fused attention, a whole GAT layer, and the products of `RGCNConv`."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import torch
from bridge import Kernels
from comparison import Comparison, both, differentiable_cases, into, through_autograd, zipf
from graph_cases import grouped
from torch import Tensor

HEADS, WIDTH = 8, 8


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, run: Kernels, graph: list[Tensor], *inputs: Tensor) -> Tensor:
        out, log_sums = torch.empty_like(inputs[2]), torch.empty(len(inputs[2]), HEADS)
        run("attend", *graph, *inputs, out, log_sums)
        context.run, context.graph = run, graph
        context.save_for_backward(*inputs, out, log_sums)
        return out

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = context.saved_tensors
        grads = [torch.empty_like(tensor) for tensor in saved[:4]]
        context.run("attend_grad", *context.graph, *saved, grad.contiguous(), *grads)
        return None, None, *grads


def attention(run: Kernels, scale: float) -> Iterator[Comparison]:
    nodes, edges = int(200_000 * scale), int(2_000_000 * scale)
    src, dst = torch.randint(nodes, [edges]), zipf(edges, nodes)
    graph = grouped(run, src, dst, nodes)
    query, key, value, grad = (torch.randn(nodes, HEADS, WIDTH) for _ in range(4))
    ones, nothing = torch.ones(HEADS, 1), torch.empty(0)

    def fused(query: Tensor, key: Tensor, value: Tensor, vector: Tensor = nothing) -> Tensor:
        return _Attend.apply(run, graph, query, key, value, vector)

    def gather_and_index_add(
        query: Tensor, key: Tensor, value: Tensor, vector: Tensor = nothing
    ) -> Tensor:
        at_dst, at_src = query.index_select(0, dst), key.index_select(0, src)
        terms = (
            at_dst * at_src
            if vector is nothing
            else torch.nn.functional.leaky_relu(at_dst + at_src, 0.2)
        )
        scores = (terms if vector is nothing or vector is ones else terms * vector).sum(-1)
        zeros, ends = torch.zeros(nodes, HEADS), dst[:, None].expand_as(scores)
        largest = zeros.scatter_reduce(0, ends, scores.detach(), "amax", include_self=False)
        powers = (scores - largest.index_select(0, dst)).exp()
        sums = torch.zeros_like(value).index_add_(
            0, dst, value.index_select(0, src) * powers[:, :, None]
        )
        # Dividing at the nodes spares a pass over the edges.
        return sums / zeros.index_add(0, dst, powers).clamp(min=1)[:, :, None]

    def as_gat(attend: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return wraps(attend)(lambda *inputs: attend(*inputs, ones))

    def as_layer(attend: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @wraps(attend)
        def layer(x: Tensor, kernel: Tensor, of_dst: Tensor, of_src: Tensor) -> Tensor:
            rows = (x @ kernel).view(nodes, HEADS, WIDTH)
            query, key = ((rows * vector).sum(-1, keepdim=True) for vector in (of_dst, of_src))
            return attend(query, key, rows, ones)

        return layer

    row, vectors = 4 * HEADS * WIDTH, list(torch.randn(2, HEADS, WIDTH))
    narrow, wide = (edges + nodes) * (row + 4 * HEADS + 8), (edges + nodes) * (2 * row + 8)
    scalars = [torch.randn(nodes, HEADS, 1) for _ in range(2)]
    weights = [torch.randn(nodes, 64), torch.randn(64, HEADS * WIDTH) / 8, *vectors]
    cases: list[tuple[str, float | None, int, Callable[[Any], Any], list[Tensor]]] = [
        ("fused attention, GAT", 3, narrow, as_gat, [*scalars, value]),
        ("fused attention, GATv2", 3, wide, lambda f: f, [query, key, value, vectors[0]]),
        ("fused attention, dot product", 3, wide, lambda f: f, [query, key, value]),
        ("a GAT layer", None, narrow, as_layer, weights),
    ]
    for name, target, moved, form, inputs in cases:
        yield from through_autograd(
            name,
            target,
            (moved, 2 * moved),
            form(fused),
            [form(gather_and_index_add)],
            inputs,
            grad,
        )
    yield from _typed_products(run, scale)


def _typed_products(run: Kernels, scale: float) -> Iterator[Comparison]:
    nodes, edges, kinds, features, units = int(50_000 * scale), int(200_000 * scale), 16, 64, 32
    pairs = src, dst, types = [torch.randint(size, [edges]) for size in (nodes, nodes, kinds)]
    x, grad = torch.randn(nodes, features), torch.randn(nodes, units)
    blocks, blocks_grad = torch.randn(2, kinds, features, units)

    def multiply_then_gather(x: Tensor, blocks: Tensor) -> Tensor:
        products = (x @ blocks.transpose(0, 1).flatten(1)).view(-1, units)
        return torch.zeros_like(grad).index_add_(
            0, dst, products.index_select(0, src * kinds + types)
        )

    def of_blocks() -> list[Tensor]:
        run("typed_blocks_grad", x, *pairs, blocks_grad, grad)
        return [blocks_grad]

    moved = edges * (4 * features + 24) + grad.nbytes
    yield from differentiable_cases(
        "products by edge type",
        None,
        (moved, 2 * moved),
        into(run, "typed", x, *pairs, blocks, out=torch.empty_like(grad)),
        both(into(run, "typed_back", grad, *pairs, blocks, out=torch.empty_like(x)), of_blocks),
        [multiply_then_gather],
        [x, blocks],
        grad,
    )
