"""A comparison: our calls, and the best ways we know to do the same in PyTorch."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from bridge import Kernels
from torch import Tensor

Step = Callable[[], Sequence[Tensor]]
warnings.filterwarnings("ignore", "Sparse")


@dataclass
class Comparison:
    name: str
    target: float | None
    bytes_moved: int
    """The least that the op can read and write: gathered rows, indices and results."""
    ours: Step
    peers: dict[str, Step]
    check: Callable[[], bool] | None = None
    peer_share: float = 1
    """Our bytes over the peer's, where the ratio is of bandwidths."""

    def agrees(self) -> bool:
        if self.check:
            return self.check()
        ours = self.ours()
        return all(
            close(*pair) for peer in self.peers.values() for pair in zip(ours, peer(), strict=True)
        )


def close(ours: Tensor, theirs: Tensor) -> bool:
    """Loose enough for PyTorch's float32 atomics on a run of 100,000 entries."""
    return bool((ours - theirs).abs().max() <= 1e-3 * theirs.abs().max())


def zipf(count: int, size: int) -> Tensor:
    """Ids whose frequency falls as 1 / rank, scattered over [0, size)."""
    return torch.randperm(size)[(size ** torch.rand(count, dtype=torch.float64)).long() - 1]


def both(first: Step, second: Step) -> Step:
    return lambda: [*first(), *second()]


def _with_autograd(function: Callable[..., Tensor], inputs: list[Tensor], grad: Tensor) -> Step:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return lambda: [out := function(*leaves), *torch.autograd.grad(out, leaves, grad)]


def differentiable_cases(
    name: str,
    target: float | None,
    bytes_moved: tuple[int, int],
    forward: Step,
    backward: Step,
    peers: Sequence[Callable[..., Tensor]],
    inputs: list[Tensor],
    grad: Tensor,
) -> Iterator[Comparison]:
    def call(peer: Callable[..., Tensor]) -> list[Tensor]:
        return [peer(*inputs)]

    yield Comparison(
        name, target, bytes_moved[0], forward, {p.__name__: partial(call, p) for p in peers}
    )
    trained = {peer.__name__: _with_autograd(peer, inputs, grad) for peer in peers}
    yield Comparison("  with gradient", target, sum(bytes_moved), both(forward, backward), trained)


def into(run: Kernels, op: str, *inputs: Tensor, out: Tensor) -> Step:
    def step() -> list[Tensor]:
        run(op, *inputs, out)
        return [out]

    return step


def through_autograd(
    name: str,
    target: float | None,
    bytes_moved: tuple[int, int],
    ours: Callable[..., Tensor],
    peers: Sequence[Callable[..., Tensor]],
    inputs: list[Tensor],
    grad: Tensor,
) -> Iterator[Comparison]:
    """For a function that PyTorch differentiates, so that both sides pay for autograd."""
    forward, trained = differentiable_cases(
        name, target, bytes_moved, lambda: [ours(*inputs)], list, peers, inputs, grad
    )
    yield forward
    yield replace(trained, ours=_with_autograd(ours, inputs, grad))
