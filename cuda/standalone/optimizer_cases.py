"""The optimizers' steps."""

from collections.abc import Iterator
from typing import Any

import torch
from bridge import Kernels
from comparison import Comparison, zipf
from torch import Tensor

ADAM = 0.5, 1e-7, 0.9, 0.999  # As in torch_bridge.cc.


def _summed_by_row(grad: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    unique, place = torch.unique(indices, return_inverse=True)
    return unique, torch.zeros(len(unique), grad.shape[1]).index_add_(0, place, grad)


def ftrl(run: Kernels, scale: float) -> Iterator[Comparison]:
    rows, count, width = int(2_000_000 * scale), int(200_000 * scale), 16
    lr, l1, l2 = 0.5, 0.25, 0.125  # As in torch_bridge.cc.
    grad, indices = torch.randn(count, width), zipf(count, rows)
    our_state, their_state = torch.ones(2, 3, rows, width)

    def ours() -> list[Tensor]:
        run("ftrl", *our_state, grad, indices)
        return list(our_state)

    def gather_and_scatter() -> list[Tensor]:
        unique, g = _summed_by_row(grad, indices)
        var, accum, linear = their_state[:, unique]
        new_accum = torch.addcmul(accum, g, g)
        root = new_accum.sqrt()
        linear = linear + g - (root - accum.sqrt()) / lr * var
        var = (linear.clamp(-l1, l1) - linear) / (root / lr + 2 * l2)
        their_state[:, unique] = torch.stack([var, new_accum, linear])
        return list(their_state)

    moved = grad.nbytes + indices.nbytes + 24 * width * len(indices.unique())
    yield Comparison("FTRL", 3, moved, ours, {"gather_and_scatter": gather_and_scatter})


def sparse_adam(weights: list[Tensor], moments: list[Tensor] | None = None) -> Any:
    """With moments of one, and so far on that it no longer corrects for their start."""
    lr, epsilon, *betas = ADAM
    optimizer = torch.optim.SparseAdam(weights, lr, tuple(betas), epsilon)
    for weight in weights:
        first, second = moments or torch.ones(2, *weight.shape)
        optimizer.state[weight] = {"step": 10**6, "exp_avg": first, "exp_avg_sq": second}
    return optimizer


def adam(run: Kernels, scale: float) -> Iterator[Comparison]:
    rows, count, width = int(2_000_000 * scale), int(200_000 * scale), 16
    lr, epsilon, beta_1, beta_2 = ADAM
    grad, indices = torch.randn(count, width), zipf(count, rows)
    our_state, their_state = torch.ones(2, 3, rows, width)

    def ours() -> list[Tensor]:
        run("adam", *our_state, grad, indices)
        return list(our_state)

    def gather_and_scatter() -> list[Tensor]:
        unique, g = _summed_by_row(grad, indices)
        var, momentum, velocity = their_state[:, unique]
        momentum, velocity = momentum.lerp(g, 1 - beta_1), velocity.lerp(g * g, 1 - beta_2)
        var = var.addcdiv(momentum, velocity.sqrt() + epsilon, value=-lr)
        their_state[:, unique] = torch.stack([var, momentum, velocity])
        return list(their_state)

    table, *moments = theirs = torch.ones(3, rows, width)
    optimizer = sparse_adam([table := table.detach().requires_grad_()], moments)

    def stock() -> list[Tensor]:
        table.grad = torch.sparse_coo_tensor(indices[None], grad, table.shape)
        optimizer.step()
        return list(theirs)

    moved = grad.nbytes + indices.nbytes + 24 * width * len(indices.unique())
    yield Comparison(
        "Adam", 2, moved, ours, {"SparseAdam": stock, "gather_and_scatter": gather_and_scatter}
    )


def rowwise_adagrad(run: Kernels, scale: float) -> Iterator[Comparison]:
    rows, count, width = int(2_000_000 * scale), int(200_000 * scale), 64
    lr, epsilon = 0.5, 1e-8  # As in torch_bridge.cc.
    grad, indices = torch.randn(count, width), zipf(count, rows)
    (our_var, var), (our_accum, accum) = torch.zeros(2, rows, width), torch.zeros(2, rows)

    def ours() -> list[Tensor]:
        run("adagrad", our_var, our_accum, grad, indices)
        return [our_var, our_accum]

    def index_add() -> list[Tensor]:
        unique, g = _summed_by_row(grad, indices)
        accum.index_add_(0, unique, g.square().mean(1))
        return [
            var.index_add_(0, unique, g / (accum[unique, None].sqrt() + epsilon), alpha=-lr),
            accum,
        ]

    moved = grad.nbytes + indices.nbytes + 8 * (width + 1) * len(indices.unique())
    yield Comparison("row-wise Adagrad", 3, moved, ours, {"index_add": index_add})
