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


# A rule takes the rows that step, their slots and summed gradients, and returns the first two anew.


def _sgd(var, grad, lr):
    return [var - lr * grad]


def _adagrad(var, total, grad, lr, epsilon):
    total = total + grad**2
    return var - lr * grad / np.sqrt(total + epsilon), total


def _rowwise_adagrad(var, total, grad, lr, epsilon):
    total = total + (grad**2).sum(axis=1, keepdims=True) / max(grad.shape[1], 1)
    root = np.sqrt(total) + epsilon
    return var - np.where(root == 0, 0, lr * grad / root), total


def _amsgrad(var, mean, square, largest, grad, lr, beta_1, beta_2, epsilon):
    mean, square = beta_1 * mean + (1 - beta_1) * grad, beta_2 * square + (1 - beta_2) * grad**2
    largest = np.maximum(largest, square)
    return var - lr * mean / (np.sqrt(largest) + epsilon), mean, square, largest


def _adam(var, mean, square, *others):
    return _amsgrad(var, mean, square, -np.inf, *others)[:3]


def _ftrl(var, accum, linear, grad, *settings):
    return ftrl(var, accum, linear, grad, np.arange(len(var)), *settings)


def _warm_ftrl(var, accum, linear, grad, lr, l1, l2, lr_power, l2_shrinkage):
    explaining = -var * (accum**-lr_power / lr + 2 * l2) - np.sign(var) * l1
    linear = np.where(var == 0, np.clip(linear, -l1, l1), explaining)
    return _ftrl(var, accum, linear, grad, lr, l1, l2, lr_power, l2_shrinkage)


RULES = {
    rule.__name__[1:]: rule
    for rule in (_sgd, _adagrad, _rowwise_adagrad, _adam, _amsgrad, _ftrl, _warm_ftrl)
}


def apply_rows(rule, state, grad, indices, lr, settings=(), decay=0.0, skip_zero_rows=True):
    """`state` is the weight and then the slots, each with a row for each of the table's."""
    shapes, rows = [np.shape(each) for each in state], len(state[0])
    state = [
        np.array(each, np.float64).reshape(rows, np.size(each) // max(rows, 1)) for each in state
    ]
    sums = np.zeros_like(state[0])
    np.add.at(sums, indices, np.asarray(grad, np.float64).reshape(len(indices), sums.shape[1]))
    steps = sums.any(axis=1) if skip_zero_rows else np.isin(np.arange(rows), indices)
    var, *slots = (each[steps] for each in state)
    stepped = RULES[rule](var * (1 - decay), *slots, sums[steps], lr, *settings)
    for whole, part in zip(state, stepped, strict=True):
        whole[steps] = part
    return [each.reshape(shape) for each, shape in zip(state, shapes, strict=True)]
