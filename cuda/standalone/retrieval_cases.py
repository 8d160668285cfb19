"""The softmax loss, the search, and attention within sequences."""

from collections.abc import Iterator

import torch
from bridge import Kernels
from comparison import Comparison, differentiable_cases
from torch import Tensor
from torch.nn.functional import cross_entropy, scaled_dot_product_attention


def retrieval(run: Kernels, scale: float) -> Iterator[Comparison]:
    count = max(int(512 * scale), 2)
    queries, items = torch.randn(count, 64) / 4, torch.randn(int(200_000 * scale), 64) / 4
    scores, indices = torch.empty(count, 20), torch.empty(count, 20, dtype=torch.int64)

    def search() -> list[Tensor]:
        run("top_k", queries, items, scores, indices)
        return [scores]

    peers = {"product and topk": lambda: [(queries @ items.T).topk(20).values]}
    yield Comparison("top 20", 1.5, items.nbytes, search, dict(peers))

    rivals = items[: int(30_000 * scale)]
    targets, (losses, log_sums, grad) = torch.randint(len(rivals), [count]), torch.randn(3, count)
    grads = [torch.empty_like(each) for each in (queries, rivals)]

    def forward() -> list[Tensor]:
        run("softmax_loss", queries, rivals, targets, losses, log_sums)
        return [losses]

    def backward() -> list[Tensor]:
        run("softmax_loss_grad", queries, rivals, targets, losses, log_sums, grad, *grads)
        return grads

    def product_and_cross_entropy(queries: Tensor, items: Tensor) -> Tensor:
        return cross_entropy(queries @ items.T, targets, reduction="none")

    moved, ways = (rivals.nbytes, 2 * rivals.nbytes), [product_and_cross_entropy]
    yield from differentiable_cases(
        "softmax loss", 1.5, moved, forward, backward, ways, [queries, rivals], grad
    )


def sequence_attention(run: Kernels, scale: float) -> Iterator[Comparison]:
    longest, heads = 200, 2
    lengths = (20 * 10 ** torch.rand(max(int(256 * scale), 2))).long()
    splits = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    real = (torch.arange(longest) < lengths[:, None]).flatten().nonzero()[:, 0]
    query, key, value, out, grad, *grads = torch.randn(8, len(real), heads, 32)
    given = query, key, value, splits, out, torch.empty(len(real), heads)

    def forward() -> list[Tensor]:
        run("sequences", *given)
        return [out]

    def backward() -> list[Tensor]:
        run("sequences_grad", *given, grad, *grads)
        return list(grads)

    def padded_attention(*arrays: Tensor) -> Tensor:
        zeros = torch.zeros(len(lengths) * longest, heads, 32)
        padded = (zeros.index_copy(0, real, x).unflatten(0, (-1, longest)) for x in arrays)
        out = scaled_dot_product_attention(*(x.transpose(1, 2) for x in padded), is_causal=True)
        return out.transpose(1, 2).flatten(0, 1).index_select(0, real)

    moved, inputs = (4 * out.nbytes, 8 * out.nbytes), [query, key, value]
    yield from differentiable_cases(
        "causal attention", 5, moved, forward, backward, [padded_attention], inputs, grad
    )
