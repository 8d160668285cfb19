"""Paddle's fused message passing."""

from typing import Any

import paddle

from python.benchmarks.inputs import Array
from python.benchmarks.measure import Ways


def to_numpy(result: Any) -> Array:
    array: Array = result.numpy()
    return array


def send(x: Array, src: Array, dst: Array, upstream: Array, reduce: str, gradient: bool) -> Ways:
    leaf = paddle.to_tensor(x, stop_gradient=not gradient)
    senders, receivers, grad = map(paddle.to_tensor, (src, dst, upstream))

    def step() -> list[Any]:
        output = paddle.geometric.send_u_recv(leaf, senders, receivers, reduce)
        return [output, *paddle.grad(output, leaf, grad)] if gradient else [output]

    yield "Paddle", step


OPS = [send]
