"""Random calls of rank attention's raw ops, and their right results. See tests/fuzz."""

import numpy as np

from tests.fuzz.draw import INDICES, Draw
from tests.ranking import reference

CHOICES = {"max_rank": [0, 2, 2**40]}


class Calls(Draw):
    def _ranked(self, *names):
        items, max_rank, features = min(self.count, 300), self.one_of([1, 3]), self.rows
        table = self.indices(max_rank + 1, items, 2 * max_rank + 1, low=-1)
        table[:, 2::2] = self.indices(max(items, 1), items, max_rank)
        shapes = {
            "x": (items, features),
            "grad": (items, self.width),
            "rank_param": (max_rank**2 * features, self.width),
        }
        return {"rank_offset": table} | {name: self.floats(*shapes[name]) for name in names}

    def rank_attention(self):
        return self._ranked("x", "rank_param")

    def rank_attention_input_grad(self):
        return self._ranked("grad", "rank_param")

    def rank_attention_param_grad(self):
        return self._ranked("x", "grad")

    def make_rank_offset(self):
        order = self.rng.permutation(24)[: self.count]
        pages, ranks = (part.astype(self.one_of(INDICES)) for part in np.divmod(order, 6))
        return {"page_ids": pages, "ranks": ranks, "max_rank": self.one_of([1, 3])}


def rank_attention(x, rank_offset, rank_param):
    upstream = np.zeros((len(x), rank_param.shape[1]))
    return reference.rank_attention(x, rank_offset, rank_param, upstream)[:1]


def rank_attention_input_grad(grad, rank_offset, rank_param):
    x = np.zeros((len(grad), len(rank_param) // (rank_offset.shape[1] // 2) ** 2))
    return reference.rank_attention(x, rank_offset, rank_param, grad)[1:2]


def rank_attention_param_grad(x, rank_offset, grad):
    blocks = np.zeros(((rank_offset.shape[1] // 2) ** 2 * x.shape[1], grad.shape[1]))
    return reference.rank_attention(x, rank_offset, blocks, grad)[2:3]


def make_rank_offset(page_ids, ranks, max_rank):
    return [reference.rank_offset(page_ids, ranks, max_rank)]
