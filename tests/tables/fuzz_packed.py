"""Random calls of the raw ops of packed tables, and their right results. See tests/fuzz."""

import numpy as np

from tests.fuzz.draw import NoRightResultError
from tests.tables import fuzz, reference

_SIZES = [0, 1, 2, 5, 2**40]
CHOICES = fuzz.CHOICES | {"bits": [-4, 0, 4, 8, 16]}
CHOICES |= dict.fromkeys(["pool_rows", "block", "blocks_per_row"], _SIZES)


class Calls(fuzz.Calls):
    def pack_rows(self):
        return {"table": self.floats(self.count, self.width), "bits": self.one_of([4, 8])}

    def packed_bag(self):
        self.wide = np.float32
        (shape, call), bits = self._pool(), self.one_of([4, 8])
        rows, block = (*map(int, shape), 1)[:2]
        group = 1 if call["hash"] == "none" else self.one_of([1, 3])
        packed = reference.packed(self.floats(-(-rows // group), group * block), bits)
        call |= {"bits": bits, "pool_rows": rows, "block": block, "blocks_per_row": group}
        return self._weighted(self._bags()[0]) | call | {"packed": packed}

    resource_packed_bag = packed_bag


def pack_rows(table, bits):
    return [reference.packed(table, bits)]


def tame_values(packed, bits, dim):
    """A spoiled byte may give a scale with which float32 sums overflow."""
    values, *factors = reference.unpacked(packed, bits, dim)
    if not np.all(np.abs(factors) < 10):
        raise NoRightResultError
    return values


def packed_bag(packed, bits, pool_rows, block, blocks_per_row, **arguments):
    if arguments["hash"] == "none":
        pool = tame_values(packed, bits, arguments["dim"] or None)
    else:
        pool = tame_values(packed, bits, blocks_per_row * block).reshape(-1, block)[:pool_rows]
    return fuzz.hashed_bag(pool, **arguments)[:1]


resource_packed_bag = packed_bag
