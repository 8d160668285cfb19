"""Random calls of the raw dense ops, and their right results. See tests/fuzz."""

import functools

import numpy as np

from tests.fuzz.draw import Draw, NoRightResultError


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

    def _gradient(self, units):
        like_output = functools.partial(self.floats, self.count, units, dtype=np.float32)
        return {"grad": like_output(), "relu_output": [like_output()] * self.one_of([0, 1])}

    def affine_grad(self):
        widths = self.rng.choice([0, 1, 17], self.one_of([0, 1, 2]))
        kernels = [self.floats(width, self.width, dtype=np.float32) for width in widths]
        return {"x": self._factors(), "kernel": kernels} | self._gradient(self.width)

    def _keyed_factors(self):
        floats = functools.partial(self.floats, dtype=np.float32)
        keys = [self.indices(5, self.count) for _ in range(self.one_of([1, 2, 3]))]
        widths = self.rng.choice([1, 8, 17], len(keys))
        gaps = self.rng.choice([0, 0, 3, 50], len(keys))
        x = [
            np.hstack([floats(self.count, gap), floats(5, width)[ids]])
            for ids, gap, width in zip(keys, gaps, widths, strict=True)
        ]
        x = [*self.one_of([x, [np.hstack(x)]]), floats(self.count, self.one_of([0, 2]))]
        return {
            "x": x,
            "kernel": floats(sum(each.shape[1] for each in x), max(self.width, 1)),
            "keys": keys,
            "key_starts": (np.cumsum(gaps + widths) - widths).tolist(),
            "key_widths": widths.tolist(),
        }

    def keyed_affine(self):
        bias = [self.floats(max(self.width, 1), dtype=np.float32)] * self.one_of([0, 1])
        return self._keyed_factors() | {"bias": bias, "relu": self.one_of([False, True])}

    def keyed_affine_grad(self):
        factors = self._keyed_factors()
        return factors | self._gradient(max(self.width, 1)) | {"num_keys": len(factors["keys"])}


def affine(x, kernel, bias, relu):
    out = sum(map(np.matmul, x, kernel)) + sum(bias)
    return [np.maximum(out, 0) if relu else out]


def _before_relu(grad, relu_output):
    return np.where(relu_output[0] > 0, grad, 0) if relu_output else grad


def affine_grad(x, grad, relu_output, kernel):
    grad = _before_relu(grad, relu_output)
    return [*(each.T @ grad for each in x), grad.sum(axis=0), *(grad @ each.T for each in kernel)]


def _side_by_side(x, keys, starts, widths):
    x = np.hstack(x)
    if not np.isfinite(x).all():
        raise NoRightResultError  # Whether a sum is infinite or NaN depends on its grouping.
    for ids, start, width in zip(keys, starts, widths, strict=True):
        _, firsts, groups = np.unique(ids.ravel(), return_index=True, return_inverse=True)
        if (x[firsts[groups]] != x)[:, start : start + width].any():
            raise NoRightResultError
    return x


def keyed_affine(x, kernel, keys, key_starts, key_widths, bias, relu):
    return affine([_side_by_side(x, keys, key_starts, key_widths)], [kernel], bias, relu)


def _groups(ids, width):
    """The key of each, and which rows it has. With too few repeats, each row is a group."""
    ids = ids.ravel()
    distinct = list(dict.fromkeys(ids.tolist()))
    if (len(ids) - len(distinct)) * width < 3 * len(ids):
        return ids, np.eye(len(ids))
    return distinct, np.equal.outer(distinct, ids)


def keyed_affine_grad(x, kernel, keys, key_starts, key_widths, grad, relu_output, num_keys):
    x, grad = _side_by_side(x, keys, key_starts, key_widths), _before_relu(grad, relu_output)
    is_small = len(x) < 100 and all(((ids >= 0) & (ids < 5)).all() for ids in keys)
    if not (is_small and np.isfinite(grad).all() and np.isfinite(kernel).all()):
        raise NoRightResultError  # Other keys may come more than once.
    distinct, members = zip(*map(_groups, keys, key_widths), strict=True)
    sums = [
        rows @ grad @ kernel[start : start + width].T
        for rows, start, width in zip(members, key_starts, key_widths, strict=True)
    ]
    return [x.T @ grad, grad.sum(axis=0), grad, *distinct, *sums]
