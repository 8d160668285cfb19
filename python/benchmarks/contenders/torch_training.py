"""What the libraries on PyTorch share: equal weights, fused Adam, and the loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from python.benchmarks import workloads
from python.benchmarks.contenders import pytorch
from python.benchmarks.measure import Step, in_turn
from python.benchmarks.workloads import DENSE_RATE, EPSILON, WIDTH

to_numpy = pytorch.to_numpy


def _initialize(weight: Tensor) -> None:
    if weight.ndim == 3:  # An attention vector for each head.
        values = workloads.initial(*weight.shape[1:])[None]
    else:
        values = workloads.initial(*reversed(weight.shape)).T
    weight.data.copy_(torch.tensor(values))


def training(
    layers: Sequence[torch.nn.Module],
    hidden: Callable[..., Tensor],
    batches: Sequence[Sequence[Any]],
    steps: int = 1,
    is_random: bool = False,
) -> Step:
    """A batch ends with its labels. The result is the mean loss of the first pass."""
    head = torch.nn.Linear(WIDTH, 1)
    weights = list(torch.nn.ModuleList([*layers, head]).parameters())
    for weight in weights:
        _initialize(weight)
    adam = torch.optim.Adam(weights, DENSE_RATE, eps=EPSILON, fused=True)
    losses: list[Tensor] = []

    def run(batch: Sequence[Any]) -> Tensor | None:
        *inputs, labels = batch
        logits = head(hidden(*inputs))[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
        adam.zero_grad()
        loss.backward()
        adam.step()
        if is_random or len(losses) == len(batches):
            return None
        losses.append(loss.detach())
        return torch.stack(losses).mean()

    return in_turn(run, batches, steps)
