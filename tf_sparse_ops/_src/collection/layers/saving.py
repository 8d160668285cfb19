"""What a collection checks as it is loaded: its tables' names and sizes, and its order."""

import json
import warnings
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

import tensorflow as tf

from tf_sparse_ops._src.collection.layers.stored_table import StoredTable

ORDER_KEY = "concat_order"


class ConcatOrder(tf.train.experimental.PythonState):
    """The weights of the layers after a concatenation depend on its order."""

    def __init__(self, features: list[str]) -> None:
        self._features = features

    def serialize(self) -> str:
        return json.dumps(self._features)

    def deserialize(self, string_value: str) -> None:
        saved = json.loads(string_value)
        shared = [
            [name for name in a if name in b]
            for a, b in ((saved, self._features), (self._features, saved))
        ]
        if shared[0] != shared[1]:
            warnings.warn(
                f"These weights were trained with the features joined as {saved}, but the layer "
                f"joins them as {self._features}, so later layers get other columns. List "
                "`features` in the first order.",
                stacklevel=2,
            )


def load_tables(tables: Collection[StoredTable], store: Any) -> None:
    """Loads each table that fits, whole, and then raises an error that names the others.

    With `skip_mismatch=True`, Keras makes a warning of that error.
    """
    saved: dict[str, dict[str, Any]] = {}
    for key in set(store.keys()) - {ORDER_KEY}:
        saved.setdefault(unquote(key.rpartition(".")[0]), {})[key] = store[key]
    faults = []
    for table in tables:
        variables, found = table.by_saved_name(), saved.pop(table.name, None)
        if found is None:
            faults.append(f"The file lacks the table {table.name!r}.")
        elif _described(found) != _described(variables):
            faults.append(
                f"The table {table.name!r} has {_described(variables)}, but the file has "
                f"{_described(found)}. Its `rows`, `dim`, `ids`, `admit_after`, `shared_rows` or "
                "`num_shards` has changed."
            )
        else:
            for key, variable in variables.items():
                variable.assign(found[key])
    faults += [f"The file has a table {name!r}, which the layer lacks." for name in sorted(saved)]
    if faults:
        remedy = (
            "`skip_mismatch=True` loads the other tables alone. Do that before `compile`: an "
            "optimizer's state goes by position, so it may reach the wrong table."
        )
        raise ValueError(" ".join([*faults, remedy]))


def _described(parts: dict[str, Any]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]} {list(parts[key].shape)}" for key in sorted(parts))
