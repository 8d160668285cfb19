"""A collection's lookups as loops, and a dynamic table's map as a dict."""

import collections
import itertools
from typing import NamedTuple

import numpy as np

from tests.tables.reference import slot


class Looked(NamedTuple):
    vectors: np.ndarray
    mask: np.ndarray
    max_indices: np.ndarray
    bags: list


PADDING, NO_ROW = -1, -2


def row_of(id_, rows, mode, seed=0, padding_id=None):
    if id_ == padding_id:
        return PADDING
    if mode == "hash":
        return slot(id_, 0, rows, seed=seed % 2**64)
    assert 0 <= id_ < rows or mode == "index_or_skip"
    return id_ if 0 <= id_ < rows else NO_ROW


class Bag(list):
    """The position and row of each of its ids that has a row."""

    def __init__(self, positions, rows):
        super().__init__((i, rows[i]) for i in positions if rows[i] >= 0)
        self.positions = positions


def bags_of(rows, splits, combiner, max_length, keep_places):
    groups = []
    for begin, end in itertools.pairwise(splits):
        kept = [i for i in range(begin, end) if rows[i] >= 0]
        if combiner != "single":
            groups.append(kept)
        elif max_length:
            kept = [i for i in range(begin, end) if rows[i] != PADDING] if keep_places else kept
            groups += [kept[-max_length:][place : place + 1] for place in range(max_length)]
        else:
            groups += [[i] if rows[i] >= 0 else [] for i in range(begin, end)]
    return [Bag(positions, rows) for positions in groups]


def shares_of(bag, weights, combiner):
    shares = np.array([1.0 if weights is None else weights[i] for i, _ in bag])
    divisor = {"mean": shares.sum(), "sqrtn": np.sqrt((shares**2).sum())}.get(combiner, 1)
    return shares / divisor if divisor else shares * 0


def look_up(table, bags, weights, combiner):
    dim = table.shape[1]
    vectors, max_indices = np.zeros((len(bags), dim)), np.full((len(bags), dim), -1)
    for number, bag in enumerate(bags):
        rows = np.array([row for _, row in bag], int)
        if combiner != "max":
            vectors[number] = shares_of(bag, weights, combiner) @ table[rows]
        elif bag:
            max_indices[number] = rows[table[rows].argmax(axis=0)] * dim + np.arange(dim)
            vectors[number] = table.flat[max_indices[number]]
    return Looked(vectors, np.array([bool(bag.positions) for bag in bags], bool), max_indices, bags)


def add_gradient(grad, bags, weights, combiner, max_indices, upstream):
    dim = grad.shape[1]
    for number, (bag, of_bag) in enumerate(zip(bags, upstream.reshape(-1, dim), strict=True)):
        if combiner == "max":
            for row in {row for _, row in bag}:
                grad[row] += of_bag * (max_indices[number] == row * dim + np.arange(dim))
        else:
            for (_, row), share in zip(bag, shares_of(bag, weights, combiner), strict=True):
                grad[row] += share * of_bag


class DictMap:
    """With exact counts."""

    def __init__(self, capacity, admit_after=1):
        self.capacity, self.admit_after, self.calls = capacity, admit_after, 0
        self.rows, self.last_read, self.counts = {}, {}, collections.Counter()

    def train(self, ids):
        self.calls += 1
        waiting = [id_ for id_ in map(int, ids) if id_ not in self.rows]
        self.counts.update(waiting)
        earned = [id_ for id_ in sorted(set(waiting)) if self.counts[id_] >= self.admit_after]
        free = sorted(set(range(self.capacity)) - set(self.rows.values()))
        self.rows |= dict(zip(earned, free, strict=False))
        self.last_read |= {id_: self.calls for id_ in map(int, ids) if id_ in self.rows}

    def evict(self, unseen_for):
        stale = [id_ for id_ in self.rows if self.last_read[id_] <= self.calls - unseen_for]
        for id_ in stale:
            del self.rows[id_]
        return len(stale)

    def vocabulary(self):
        return sorted(self.rows, key=self.rows.get)
