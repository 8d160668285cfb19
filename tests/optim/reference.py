"""The updates in plain NumPy, sharing nothing with the kernels."""

import numpy as np


def ftrl(var, accum, linear, grad, indices, lr, l1=0, l2=0, lr_power=-0.5, l2_shrinkage=0):
    var, accum, linear = (np.array(state, np.float64) for state in (var, accum, linear))
    for row in set(indices):
        g = np.asarray(grad, np.float64)[np.asarray(indices) == row].sum(axis=0)
        before = accum[row] ** -lr_power
        accum[row] += g * g
        after = accum[row] ** -lr_power
        linear[row] += g + 2 * l2_shrinkage * var[row] - (after - before) / lr * var[row]
        moved = (np.sign(linear[row]) * l1 - linear[row]) / (after / lr + 2 * l2)
        var[row] = np.where(np.abs(linear[row]) > l1, moved, 0)
    return var, accum, linear
