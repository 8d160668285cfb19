"""Message passing, and a whole GCN layer."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from bridge import Kernels
from comparison import Comparison, both, differentiable_cases, into, through_autograd, zipf
from torch import Tensor


def grouped(run: Kernels, src: Tensor, dst: Tensor, nodes: int) -> list[Tensor]:
    """The arrays of a `Graph`."""
    sizes = [len(src), nodes + 1, len(src), len(src)] * 2
    graph = [torch.empty(size, dtype=torch.int32) for size in sizes]
    run("group", torch.empty(nodes), src, dst, *graph)
    return graph


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, product: Any, transposed: Any) -> Tensor:
        context.transposed = transposed
        return product(x)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return context.transposed(grad.contiguous()), None, None


def send_recv(run: Kernels, scale: float) -> Iterator[Comparison]:
    nodes, edges, width = int(200_000 * scale), int(2_000_000 * scale), 64
    x, grad = torch.randn(2, nodes, width)
    src, dst = torch.randint(nodes, [edges]), zipf(edges, nodes)
    moved = 4 * width * (edges + nodes)

    def gather_and_index_add(x: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add_(0, dst, x.index_select(0, src))

    forward = into(run, "send", x, src, dst, out=torch.empty_like(x))
    backward = into(run, "send", grad, dst, src, out=torch.empty_like(x))
    both_moved = (moved + 16 * edges,) * 2
    yield from differentiable_cases(
        "send and receive, unsorted",
        2,
        both_moved,
        forward,
        backward,
        [gather_and_index_add],
        [x],
        grad,
    )

    yield from _on_a_graph(run, x, grad, src, dst)


def _on_a_graph(
    run: Kernels, x: Tensor, grad: Tensor, src: Tensor, dst: Tensor
) -> Iterator[Comparison]:
    (nodes, width), kernel = x.shape, torch.randn(x.shape[1], x.shape[1])
    # CSR wants distinct columns in rising order, so neither side gets repeated edges.
    keys = torch.unique(dst * nodes + src)
    graph = grouped(run, keys % nodes, keys // nodes, nodes)
    ways = graph, graph[4:] + graph[:4]

    def send(op: str, way: list[Tensor], rows: Tensor) -> Tensor:
        return into(run, op, *way, rows, out=torch.empty_like(rows))()[0]

    def matrices(weights: Tensor) -> list[Callable[[Tensor], Tensor]]:
        """The product with the matrix, and with its transpose, which is made beforehand too."""
        pair = (torch.sparse_csr_tensor(w[5], w[7], weights[w[6]], (nodes, nodes)) for w in ways)
        return [partial(torch.sparse.mm, matrix) for matrix in pair]

    scale = graph[5].diff().rsqrt().nan_to_num(posinf=0)
    propagate = [partial(send, op, graph) for op in ("propagate", "propagate_back")]
    ours, ones = (
        [partial(send, "send_grouped", way) for way in ways],
        matrices(torch.ones(len(keys))),
    )
    normalised = matrices(scale[graph[0]] * scale[graph[4]])

    def csr_sparse_mm(x: Tensor) -> Tensor:
        return _LinearMap.apply(x, *ones)

    def our_layer(x: Tensor, kernel: Tensor) -> Tensor:
        return _LinearMap.apply(x @ kernel, *propagate)

    def csr_with_weights(x: Tensor, kernel: Tensor) -> Tensor:
        return _LinearMap.apply(x @ kernel, *normalised)

    moved = (4 * (width + 1) * (len(keys) + nodes),) * 2
    yield from through_autograd(
        "send and receive, on a Graph",
        1,
        moved,
        lambda x: _LinearMap.apply(x, *ours),
        [csr_sparse_mm],
        [x],
        grad,
    )
    yield from through_autograd(
        "a GCN layer", None, moved, our_layer, [csr_with_weights], [x, kernel], grad
    )


def messages(run: Kernels, scale: float) -> Iterator[Comparison]:
    nodes, edges, heads = int(200_000 * scale), int(2_000_000 * scale), 8
    x, grad = torch.randn(2, nodes, heads, 8)
    scores, scores_grad = torch.randn(2, edges, heads)
    index = src, dst = torch.randint(nodes, [edges]), zipf(edges, nodes)

    def gather_and_index_add(x: Tensor, weights: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add_(0, dst, x.index_select(0, src) * weights[:, :, None])

    moved = 4 * (64 * (edges + nodes) + heads * edges) + 16 * edges
    yield from differentiable_cases(
        "messages weighted by head",
        2,
        (moved, 2 * moved),
        into(run, "weighted", x, *index, scores, out=torch.empty_like(x)),
        both(
            into(run, "weighted_back", grad, *index, scores, out=torch.empty_like(x)),
            into(run, "dots", x, *index, grad, out=torch.empty_like(scores)),
        ),
        [gather_and_index_add],
        [x, scores],
        grad,
    )

    zeros, shares = torch.zeros(nodes, heads), torch.empty_like(scores)

    def scatter_softmax(scores: Tensor) -> Tensor:
        ends = dst[:, None].expand_as(scores)
        largest = zeros.scatter_reduce(0, ends, scores.detach(), "amax", include_self=False)
        powers = (scores - largest.index_select(0, dst)).exp()
        return powers / zeros.index_add(0, dst, powers).index_select(0, dst)

    yield from differentiable_cases(
        "edge softmax",
        2,
        (8 * edges * (heads + 1), 4 * edges * (3 * heads + 2)),
        into(run, "softmax", zeros.clone(), *index, scores, out=shares),
        into(run, "softmax_grad", zeros, *index, shares, scores_grad, out=torch.empty_like(scores)),
        [scatter_softmax],
        [scores],
        scores_grad,
    )
