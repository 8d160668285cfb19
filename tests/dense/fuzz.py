"""Random calls of the raw dense ops, and their right results. See tests/fuzz."""

import functools

import numpy as np

from tests.fuzz.draw import Draw


class Calls(Draw):
    def _factors(self):
        widths = self.rng.choice([0, 1, 6, 13], self.one_of([1, 2, 3]))
        return [self.floats(self.count, width, dtype=np.float32) for width in widths]

    def affine(self):
        x, floats = self._factors(), functools.partial(self.floats, dtype=np.float32)
        return {
            "x": x,
            "kernel": [floats(each.shape[1], self.width) for each in x],
            "bias": [floats(self.width)] * self.one_of([0, 1]),
            "relu": self.one_of([False, True]),
        }

    def affine_grad(self):
        return {"x": self._factors(), "grad": self.floats(self.count, self.width, dtype=np.float32)}


def affine(x, kernel, bias, relu):
    out = sum(map(np.matmul, x, kernel)) + sum(bias)
    return [np.maximum(out, 0) if relu else out]


def affine_grad(x, grad):
    return [*(each.T @ grad for each in x), grad.sum(axis=0)]
