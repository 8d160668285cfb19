"""Random calls of the raw ops of retrieval, and their right results. See tests/fuzz."""

import numpy as np

from tests.fuzz.draw import INDICES, Draw, NoRightResultError
from tests.retrieval import reference


class Calls(Draw):
    def _small(self, *shape):
        """So that the exponentials of their products keep their digits."""
        return self.floats(*shape, dtype=self.wide) / 8

    def softmax_loss(self):
        items = self.one_of([self.rows, 60])
        return {
            "queries": self._small(self.count, self.width),
            "items": self._small(items, self.width),
            "log_q": [self._small(items)] * self.one_of([0, 1]),
            "targets": self.indices(items, self.count, low=-1),
            "item_ids": [self.indices(4, items).astype(np.int64)] * self.one_of([0, 1]),
        }

    def softmax_loss_grad(self):
        call = self.softmax_loss()
        losses, log_sums = (each.astype(self.wide) for each in softmax_loss(**call))
        return call | {"losses": losses, "log_sums": log_sums, "grad": self._small(self.count)}

    def top_k(self):
        queries, items, pairs = self.rows, self.count, self.one_of([0, 9])
        return {
            "queries": self._small(queries, self.width),
            "items": self._small(items, self.width),
            "k": np.int64(self.one_of([0, 1, 5, 20])),
            "excluded_for": self.indices(queries, pairs).astype(np.int64),
            "excluded": self.indices(items, pairs, low=-1).astype(np.int64),
        }

    def sequence_attention(self):
        places, heads = min(self.count, 120), self.one_of([1, 2])
        splits = np.sort([0, places, *self.indices(places + 1, self.rows - 1)])
        return {
            "query": self._small(places, heads, self.width),
            "key": self._small(places, heads, self.width),
            "value": self._small(places, heads, self.other_rows),
            "row_splits": splits.astype(self.one_of(INDICES)),
            "scale": np.float64(0.5),
            "causal": self.one_of([False, True]),
            "activation": self.one_of(["softmax", "silu"]),
        }

    def sequence_attention_grad(self):
        call = self.sequence_attention()
        output, log_sums = (each.astype(self.wide) for each in sequence_attention(**call))
        return call | {"output": output, "log_sums": log_sums, "grad": self._small(*output.shape)}


def _require_moderate(*arrays):
    """Which of a tile's results a NaN or an overflow reaches is not defined."""
    if not all((np.abs(each) < 100).all() for each in arrays):
        raise NoRightResultError


def _require_handed_on(given, right):
    if not all(np.allclose(*pair, atol=1e-6) for pair in zip(given, right, strict=True)):
        raise NoRightResultError


def softmax_loss(queries, items, log_q, targets, item_ids):
    zeros = np.zeros(len(queries))
    return _softmax_loss(queries, items, log_q, targets, item_ids, zeros)[:2]


def softmax_loss_grad(losses, log_sums, log_q, **call):
    results = _softmax_loss(log_q=log_q, **call)
    _require_handed_on([losses, log_sums], results[:2])
    return results[2 : 4 + len(log_q)]


def _softmax_loss(queries, items, log_q, targets, item_ids, grad):
    _require_moderate(queries, items, grad, *log_q)
    return reference.softmax_loss(
        queries, items, targets, grad, (log_q or [None])[0], (item_ids or [None])[0]
    )


def top_k(queries, items, k, excluded_for, excluded):
    _require_moderate(queries, items)
    bags = [excluded[excluded_for == b] for b in range(len(queries))]
    return reference.top_k(queries, items, k.item(), bags)


def sequence_attention(value, **call):
    return _sequence_attention(value=value, grad=np.zeros(value.shape), **call)[:2]


def sequence_attention_grad(output, log_sums, **call):
    results = _sequence_attention(**call)
    _require_handed_on([output, log_sums], results[:2])
    return results[2:]


def _sequence_attention(query, key, value, row_splits, scale, causal, activation, grad):
    _require_moderate(query, key, value, scale, grad)
    return reference.sequence_attention(
        query, key, value, row_splits, grad, causal, scale, activation
    )
