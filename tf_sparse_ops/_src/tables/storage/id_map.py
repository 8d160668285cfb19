"""The variables of a dynamic table's map from ids to rows, which must agree with each other."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat.variables import HostVariable
from tf_sparse_ops._src.limits import MAX_TABLE_ROWS
from tf_sparse_ops._src.tables import id_map
from tf_sparse_ops._src.tables.bags import as_ids
from tf_sparse_ops._src.tables.config import Table
from tf_sparse_ops._src.tables.specs import INDEX_SLOTS_PER_ROW, IdMap
from tf_sparse_ops._src.types import TensorLike

# With 16 for a row's owner and 8 for its slots, this keeps a map within 48 bytes for each row.
_COUNTER_BYTES_PER_ROW = 23
_REMEDY = (
    "The map of a dynamic table cannot be averaged or edited: take its integer weights, as they "
    "are, from one model. If they come from a file, that file is damaged."
)


class _Part(HostVariable):
    """`set_weights` tells a layer nothing, so the variables themselves ask for the checks."""

    checked: Callable[[str, Any, Callable[[Any], Any]], Any]

    def assign(self, value: Any) -> Any:
        if not (tf.executing_eagerly() and isinstance(self.value, tf.Variable)):
            return super().assign(value)
        return self.checked(self.name, value, super().assign)


class StoredMap:
    def __init__(self, table_name: str, config: Table) -> None:
        self.table_name, self.config = table_name, config
        rows, admit_after = config.rows, config.admit_after
        kinds = {
            "owners": ((rows, 2), tf.int64),
            "slots": ((INDEX_SLOTS_PER_ROW * rows,), tf.int32),
            "clock": ((3,), tf.int64),
        }
        if admit_after > 1:
            dtype = tf.uint8 if admit_after <= tf.uint8.max else tf.uint16
            count = min(_COUNTER_BYTES_PER_ROW * rows // dtype.size, MAX_TABLE_ROWS)
            kinds["counters"] = (count,), dtype
        self.parts: dict[str, keras.Variable] = {}
        self._replaced: dict[str, tf.Tensor] = {}
        for name, (shape, dtype) in kinds.items():
            part = _Part(_zeros, shape, dtype.name, name=name, beside=self.parts.get("owners"))
            part.checked, self.parts[name] = self._checked_assign, part

    def state(self) -> IdMap:
        values = {name: part.value for name, part in self.parts.items()}
        if not all(isinstance(value, tf.Variable) for value in values.values()):
            raise ValueError(
                f"table {self.table_name!r} is dynamic, so it cannot be called statelessly"
            )
        options = self.config.admit_after, self.config.shared_rows
        return IdMap(
            values["owners"], values["slots"], values["clock"], values.get("counters"), *options
        )

    def is_untouched(self) -> bool:
        """Whether it has had neither a training call nor an id."""
        with tf.init_scope():
            return tf.executing_eagerly() and not self.state().clock.numpy().any()

    def owned_rows(self) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
        """The rows that have an id, and those ids."""
        owners = self.parts["owners"].numpy()
        rows = np.flatnonzero(owners[:, 1])
        return rows, owners[rows, 0]

    def stale_rows(self, unseen_for: int) -> npt.NDArray[np.int64]:
        """The rows that `id_map.evict` would free."""
        stamps, calls = self.parts["owners"].numpy()[:, 1], int(self.parts["clock"].numpy()[0])
        return np.flatnonzero((stamps > 0) & (stamps <= calls + 1 - unseen_for))

    def admissible(self, given: TensorLike, count: int) -> tf.Tensor:
        """The ids, if there are that many distinct ones and the table has room for them."""
        free, ids = self.config.rows - len(self.owned_rows()[0]), as_ids("ids", given)
        arguments.check_shape("ids", ids, [count])
        distinct, counts = np.unique(ids, return_counts=True)
        if len(distinct) < count:
            first, second = np.flatnonzero(ids == distinct[counts.argmax()])[:2]
            raise ValueError(
                f"`ids[{second}]` = {np.asarray(given)[second]} repeats `ids[{first}]`"
            )
        if (new := np.count_nonzero(id_map.own_rows(self.state(), ids) < 0)) > free:
            raise ValueError(
                f"`ids` has {new} new ids, but table {self.table_name!r} has {free} free rows"
            )
        return ids

    def _checked_assign(self, name: str, value: Any, assign: Callable[[Any], Any]) -> Any:
        """Parts are assigned in their order, so the clock completes a map. A bad one is undone."""
        try:
            value = self._as_integers(name, np.asarray(value))
            if name != "counters":
                self._replaced[name] = self.parts[name].value.read_value()
            result = assign(value)
            if name == "clock" and not self._agrees_with_itself():
                raise ValueError(
                    f"The ids and the index given to table {self.table_name!r} do not agree, so "
                    f"ids would read the wrong rows. {_REMEDY}"
                )
        except ValueError:
            while self._replaced:
                replaced, before = self._replaced.popitem()
                self.parts[replaced].value.assign(before)
            raise
        if name == "clock":
            self._replaced.clear()
        return result

    def _as_integers(self, name: str, values: npt.NDArray[Any]) -> npt.NDArray[Any]:
        if values.dtype.kind == "f" and not (abs(values) < 2 ** np.finfo(values.dtype).nmant).all():
            raise ValueError(
                f"The `{name}` of table {self.table_name!r} came as {values.dtype}, which rounds "
                f"numbers so large. {_REMEDY}"
            )
        return values.astype(self.parts[name].dtype, copy=False)

    def _agrees_with_itself(self) -> bool:
        owners, slots, clock = (self.parts[name].numpy() for name in ("owners", "slots", "clock"))
        (ids, stamps), first_free = owners.T, clock[1]
        rows = np.flatnonzero(stamps)
        return bool(
            min(stamps.min(), slots.min(), clock.min()) >= 0
            and max(slots.max(), first_free) <= len(owners)
            and stamps[:first_free].all()
            and not ids[stamps == 0].any()
            and np.count_nonzero(slots) == len(rows)
            and np.array_equal(id_map.own_rows(self.state(), tf.constant(ids[rows])), rows)
        )


def _zeros(shape: tuple[int, ...], dtype: str) -> tf.Tensor:
    return tf.fill(tf.constant(shape, tf.int64), tf.constant(0, dtype))
