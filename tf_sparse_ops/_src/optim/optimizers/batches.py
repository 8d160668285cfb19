"""Which variables one call of the row-update kernel steps together."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.compat.variables import local_copy
from tf_sparse_ops._src.limits import MAX_TABLE_ROWS

_ROWS_OF_A_GROWING_TABLE = 1 << 24


def of(
    strategy: tf.distribute.Strategy,
    grads_and_vars: Sequence[tuple[Any, tf.Variable]],
    decays: Callable[[tf.Variable], bool],
    is_table: Callable[[tf.Variable], bool],
    may_join: bool,
) -> list[tuple[list[Any], list[tf.Variable]]]:
    """The gradients and the variables of each call. A table's dense gradient shares none."""
    batches: list[tuple[list[Any], list[tf.Variable]]] = []
    open_batches: dict[Hashable, tuple[int, int]] = {}  # Their places, and their rows so far.
    for grad, variable in grads_and_vars:
        local, device = strategy.experimental_local_results(grad)[0], local_copy(variable).device
        place, is_sparse = len(batches), isinstance(local, tf.IndexedSlices)
        if may_join and device and variable.shape.rank and (is_sparse or not is_table(variable)):
            kind = device, is_sparse, variable.dtype, local.dtype, decays(variable)
            earlier, rows = open_batches.get(kind, (place, 0))
            # A table that grows is taken to stay below this. If not, the kernel says so.
            own_rows = variable.shape[0] or _ROWS_OF_A_GROWING_TABLE
            # The kernel takes each variable once.
            is_repeat = earlier < place and any(variable is v for v in batches[earlier][1])
            fits = rows + own_rows <= MAX_TABLE_ROWS and not is_repeat
            place, _ = open_batches[kind] = (
                (earlier, rows + own_rows) if fits else (place, own_rows)
            )
        if place == len(batches):
            batches.append(([], []))
        batches[place][0].append(grad)
        batches[place][1].append(variable)
    return batches
