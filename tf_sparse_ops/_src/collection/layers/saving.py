"""Loads a collection's variables by their tables' names."""

from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from tf_sparse_ops._src.collection.layers.stored_table import StoredTable


def load_tables(tables: Collection[StoredTable], store: Any) -> None:
    """Loads each table that fits, whole, and then raises an error that names the others.

    With `skip_mismatch=True`, Keras makes a warning of that error.
    """
    saved: dict[str, dict[str, Any]] = {}
    for key in store.keys():  # noqa: SIM118
        saved.setdefault(unquote(key.rpartition(".")[0]), {})[key] = store[key]
    faults = []
    for table in tables:
        variables, found = table.by_saved_name(), saved.pop(table.name, None)
        if found is None:
            faults.append(f"The file lacks the table {table.name!r}.")
        elif _described(found) != _described(variables):
            faults.append(
                f"The table {table.name!r} has {_described(variables)}, but the file has "
                f"{_described(found)}."
            )
        else:
            for key, variable in variables.items():
                variable.assign(found[key])
    faults += [f"The file has a table {name!r}, which the layer lacks." for name in saved]
    if faults:
        raise ValueError(" ".join([*faults, "`skip_mismatch=True` loads the other tables alone."]))


def _described(parts: dict[str, Any]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]} {list(parts[key].shape)}" for key in sorted(parts))
