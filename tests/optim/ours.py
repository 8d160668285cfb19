"""Each of our optimizers, in each way that changes its rule."""

from functools import partial

import pytest

from tf_sparse_ops import optimizers

OPTIMIZERS = {
    "adam": optimizers.Adam,
    "amsgrad": partial(optimizers.Adam, amsgrad=True),
    "adagrad": optimizers.Adagrad,
    "rowwise": optimizers.RowwiseAdagrad,
    "ftrl": partial(optimizers.Ftrl, warm_start=False),
    "warm_ftrl": optimizers.Ftrl,
}
every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)


def state_of(optimizer, table):
    """The table, and each slot that has a row for each of its rows."""
    slots = [slot for slot in optimizer.variables if slot.shape[:1] == table.shape[:1]]
    return [table.numpy(), *(slot.numpy() for slot in slots)]
