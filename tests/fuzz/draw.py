"""What the descriptions of raw ops share.

A description is a module `tests/FAMILY/fuzz*.py`. For each op, its class `Calls` has a method that
draws a valid call, as NumPy arrays and attributes. A function of the same name says what the op
must return, or leave in its variables, for any input that it accepts; floats reach it as float64.
`CHOICES` may list other values to try for an attribute, and `EXACT` forbids any rounding error.
"""

import numpy as np
import tensorflow as tf

HALVES = [np.float16, tf.bfloat16.as_numpy_dtype]
WIDE = [np.float32, np.float64]
FLOATS = HALVES + WIDE
INDICES = [np.int32, np.int64]


class NoRightResultError(Exception):
    """For input that is harmless but means nothing, such as the groups of a forged Graph."""


def reduce_rows(messages, index, size, reduce_op="sum"):
    out = np.zeros((size, *messages.shape[1:]))
    for node in np.unique(index):
        out[node] = getattr(np, reduce_op)(messages[index == node], axis=0)
    return out


class Draw:
    """One instance makes one call."""

    def __init__(self, rng):
        self.rng = rng
        self.dtype = self.one_of(FLOATS)
        self.wide = np.float64 if self.dtype == np.float64 else np.float32
        self.width = self.one_of([0, 1, 3, 16, 17, 150])
        self.rows, self.other_rows = rng.integers(1, 7, size=2)
        # Now and then enough for chunks and threads.
        self.count = 2500 if rng.random() < 0.003 else rng.integers(12)

    def widen_long_sums_of_quotients(self):
        """Hundreds of equal quotients round one way, so a right float32 sum drifts past 1e-5."""
        if self.count > 100 and self.dtype == np.float32:
            self.dtype = self.wide = np.float64

    def one_of(self, choices):
        return choices[self.rng.integers(len(choices))]

    def floats(self, *shape, dtype=None):
        """Powers of two: most arithmetic on them is exact, and they often tie."""
        values = np.array([-2, -1, -0.5, 0.5, 1, 2, 4], dtype or self.dtype)
        return np.array(values[self.rng.integers(len(values), size=shape)])

    def indices(self, end, *shape, low=0):
        return np.array(self.rng.integers(low, end, size=shape), self.one_of(INDICES))

    def philox(self):
        key, counter = (self.rng.integers(2**64, size=n, dtype=np.uint64) for n in (1, 2))
        return {"key": key, "counter": counter}
