"""Random calls of the raw updates, and their right results. See tests/fuzz."""

import numpy as np

from tests.fuzz.draw import Draw, reduce_rows
from tests.optim import reference


class Calls(Draw):
    def _sparse_step(self, dtype):
        return {
            "var": self.floats(self.rows, self.width, dtype=dtype),
            "grad": self.floats(self.count, self.width, dtype=dtype),
            "indices": self.indices(self.rows, self.count),
        }

    def sparse_apply_ftrl(self):
        accum, linear = self.floats(2, self.rows, self.width, dtype=self.wide)
        settings = {
            name: np.abs(self.floats(dtype=self.wide))
            for name in ("lr", "l1", "l2", "l2_shrinkage")
        }
        settings["lr_power"] = np.array(self.one_of([-0.5, -0.25, 0]), self.wide)
        return self._sparse_step(self.wide) | settings | {"accum": abs(accum), "linear": linear}

    def sparse_apply_rowwise_adagrad(self):
        settings = {name: np.abs(self.floats(dtype=np.float64)) for name in ("lr", "epsilon")}
        accum = abs(self.floats(self.rows, dtype=np.float32))
        return self._sparse_step(self.dtype) | settings | self.philox() | {"accum": accum}


sparse_apply_ftrl = reference.ftrl


def sparse_apply_rowwise_adagrad(var, accum, grad, indices, lr, epsilon, key, counter):
    table = var.reshape(len(accum), -1 if var.size else 0).copy()
    sums = reduce_rows(grad.reshape(len(indices), table.shape[1]), indices, len(accum))
    accum = accum + (sums**2).sum(axis=1) / max(table.shape[1], 1)
    table[indices] -= (lr * sums / (np.sqrt(accum)[:, None] + epsilon))[indices]
    return table.reshape(var.shape), accum
