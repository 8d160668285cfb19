"""MindSpore's fused sparse FTRL."""

from typing import Any

import mindspore
import numpy as np

from python.benchmarks.inputs import Array
from python.benchmarks.measure import FTRL_SETTINGS, Ways


def to_numpy(result: Any) -> Array:
    array: Array = result.asnumpy()
    return array


def ftrl(rows: Array, grad: Array, indices: Array) -> Ways:
    shape = int(rows), grad.shape[1]
    state = [mindspore.Parameter(np.ones(shape, np.float32), name) for name in "val"]
    update = mindspore.ops.FusedSparseFtrl(**FTRL_SETTINGS, lr_power=-0.5)
    inputs = mindspore.Tensor(grad), mindspore.Tensor(indices.astype(np.int32))

    def step() -> list[Any]:
        update(*state, *inputs)
        mindspore.runtime.synchronize()
        return state

    yield "MindSpore", step


OPS = [ftrl]
