"""Random calls of the ops that add and renew rows, and their right results. See tests/fuzz."""

import numpy as np
import tensorflow as tf

from tests.fuzz.draw import Draw, NoRightResultError
from tests.tables.reference import slot

EXACT = True
CHOICES = dict.fromkeys(["offsets", "var_of", "first_rows"], (-1, 0, 1, 2, 300, 2**40))


class Calls(Draw):
    def _variables(self):
        sizes = self.rng.integers(7, size=self.one_of([1, 3]))
        return [self.floats(rows, self.width) for rows in sizes]

    def grow_rows(self):
        var = self._variables()
        offsets = [self.one_of([-2, 0, 3]) for _ in var]
        sizes = self.rng.integers(9, size=len(var))
        return {"var": var, "sizes": sizes, "offsets": offsets, "T": tf.as_dtype(self.dtype)}

    def grow_slots(self):
        var = self._variables()
        var_of = self.rng.integers(len(var), size=self.one_of([1, 4])).tolist()
        shapes = [var[v][: self.rng.integers(7)].shape[: self.one_of([1, 2])] for v in var_of]
        return {
            "var": var,
            "slots": [self.floats(*shape, dtype=self.wide) for shape in shapes],
            "var_of": var_of,
            "starts": [self.one_of([0.0, 0.5]) for _ in var_of],
            "T": tf.as_dtype(self.dtype),
            "Tslots": tf.as_dtype(self.wide),
        }

    def renew_rows(self):
        var, count = self._variables(), min(self.count, 9)
        rows = [self.rng.permutation(10)[:count] - 1 for _ in var]
        return {
            "var": var,
            "fresh": [np.column_stack([own, self.rng.integers(99, size=count)]) for own in rows],
            "samples": [self.floats(self.rows, self.one_of([1, self.width])) for _ in var],
            "first_rows": [self.one_of([0, 2]) for _ in var],
        }


def _grown(array, rows, value):
    added = np.full([max(rows - len(array), 0), *array.shape[1:]], value)
    return np.concatenate([array, added])


def grow_rows(var, sizes, offsets):
    return [_grown(each, size, 0) for each, size in zip(var, sizes + offsets, strict=True)]


def grow_slots(var, slots, var_of, starts):
    rows = [len(var[v]) for v in var_of]
    return [*var, *(_grown(s, n, x)[:n] for s, n, x in zip(slots, rows, starts, strict=True))]


def renew_rows(var, fresh, samples, first_rows):
    results = []
    for values, pairs, sample, first in zip(var, fresh, samples, first_rows, strict=True):
        if len(set(pairs[:, 0])) < len(pairs):
            raise NoRightResultError
        result = values.reshape(len(values), int(np.prod(values.shape[1:]))).copy()
        for row, key in pairs.tolist():
            for col in range(result.shape[1] * (0 <= row - first < len(result))):
                drawn = sample[slot(key, col, len(sample), seed=4)]
                result[row - first, col] = drawn[col % len(drawn)]
        results.append(result.reshape(values.shape))
    return results
