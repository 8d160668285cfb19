"""Random calls of the raw updates, and their right results. See tests/fuzz."""

import collections

import numpy as np
import tensorflow as tf

from tests.fuzz.draw import Draw
from tests.optim import reference

CHOICES = {"rule": list(reference.RULES), "skip_zero_rows": [False, True]}
_ADAM, _FTRL = [0.5, 0.75, 0.125], [0.5, 0.25, -0.5, 0.125]
SLOTS_AND_SETTINGS = {
    "sgd": (0, []),
    "adagrad": (1, [0.25]),
    "rowwise_adagrad": (1, [0.25]),
    "adam": (2, _ADAM),
    "amsgrad": (3, _ADAM),
    "ftrl": (2, _FTRL),
    "warm_ftrl": (2, _FTRL),
}


class Calls(Draw):
    def _sparse_step(self, dtype):
        return {
            "var": self.floats(self.rows, self.width, dtype=dtype),
            "grad": self.floats(self.count, self.width, dtype=dtype),
            "indices": self.indices(self.rows, self.count),
        }

    def apply_rows(self):
        rule, is_sparse = self.one_of(CHOICES["rule"]), self.one_of([True, True, False])
        count, settings = SLOTS_AND_SETTINGS[rule]
        grad_type, call = self.one_of([self.dtype, self.wide]), collections.defaultdict(list)
        for width in [self.width, 3, 8][: self.one_of([1, 2, 3])]:
            self.width, self.rows = width, self.rng.integers(1, 7)
            step = self._sparse_step(self.dtype)
            slots = list(abs(self.floats(count, self.rows, width, dtype=self.wide)))
            if rule == "rowwise_adagrad":
                slots = [abs(self.floats(self.rows, dtype=np.float32))]
            grad = step["grad"] if is_sparse else self.floats(self.rows, width)
            grad[: self.one_of([0, 1])] = 0
            call["var"].append(step["var"])
            call["slots"] += slots
            call["grad"].append(grad.astype(grad_type))
            call["indices"] += [step["indices"]] * is_sparse
            call["streams"].append(width)
        return self.philox() | {
            **call,
            "lr": abs(self.floats(dtype=np.float64)),
            "settings": np.array(settings, np.float64),
            "decay": np.array(self.one_of([0, 0.125]), np.float64),
            "T": tf.as_dtype(self.dtype),
            "rule": rule,
            "skip_zero_rows": self.one_of([False, True]),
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


def apply_rows(var, slots, grad, indices, rule, key, counter, streams, **options):
    count, new_vars, new_slots = len(slots) // len(var), [], []
    for v, table in enumerate(map(np.atleast_1d, var)):
        rows, own = indices[v] if indices else np.arange(len(table)), slots[v * count :][:count]
        state = reference.apply_rows(rule, [table, *own], grad[v], rows, **options)
        new_vars.append(state[0].reshape(var[v].shape))
        new_slots += state[1:]
    return new_vars + new_slots


def sparse_apply_rowwise_adagrad(var, accum, grad, indices, epsilon, **others):
    options = {"settings": [epsilon], "skip_zero_rows": False, "streams": [0]} | others
    return apply_rows([var], [accum], [grad], [indices], "rowwise_adagrad", **options)
