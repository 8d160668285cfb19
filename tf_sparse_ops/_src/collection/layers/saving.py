"""What a collection checks as it is loaded: its tables' names and sizes, and its order."""

import json
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import unquote

import tensorflow as tf

from tf_sparse_ops._src import row_pieces
from tf_sparse_ops._src.collection.layers.stored_table import StoredTable
from tf_sparse_ops._src.tables import Loaded

ORDER_KEY = "concat_order"


class ConcatOrder(tf.train.experimental.PythonState):
    """The weights of the layers after a concatenation depend on its order."""

    def __init__(self, features: list[str]) -> None:
        self._features = features

    def serialize(self) -> str:
        return json.dumps(self._features)

    def deserialize(self, string_value: str) -> None:
        saved, own = json.loads(string_value), self._features
        if len(saved) == len(own):
            has_moved = any(
                a != b and (a in own or b in saved) for a, b in zip(saved, own, strict=True)
            )
        else:
            has_moved = [each for each in saved if each in own] != [e for e in own if e in saved]
        if has_moved:
            raise ValueError(
                f"These weights were trained with the features joined as {saved}, but the layer "
                f"joins them as {own}, so later layers would get other columns. List `features` "
                "in the first order, or pass `skip_mismatch=True` and train those layers again."
            )


def load_tables(
    tables: Collection[StoredTable], entries: Mapping[str, Any], tags: Mapping[str, list[str]]
) -> list[str]:
    """Loads each table that fits, whole, and says what is wrong with the others."""
    saved: dict[str, dict[str, Any]] = {}
    for key, entry in entries.items():
        saved.setdefault(unquote(key.rpartition(".")[0]), {})[key] = entry
    faults = []
    for table in tables:
        try:
            sizes = _load(table, saved.pop(table.name, {}))
            table.record.loaded = Loaded(tags.get(table.name, ()), sizes)
        except ValueError as error:
            faults.append(str(error))
    faults += [f"The file has a table {name!r}, which the layer lacks." for name in sorted(saved)]
    return faults and [*faults, "`skip_mismatch=True` loads the other tables alone."]


def _load(table: StoredTable, found: dict[str, Any]) -> list[int]:
    """Returns the sizes of the shards in the file."""
    if not found:
        raise ValueError(f"The file lacks the table {table.name!r}.")
    variables = table.by_saved_name()
    stem = next(iter(variables)).removesuffix("0")
    shards = [found[key] for number in range(len(found)) if (key := f"{stem}{number}") in found]
    own_map, saved_map = (
        {key: tuple(each.shape) for key, each in parts.items() if not key.startswith(stem)}
        for parts in (variables, found)
    )
    if own_map != saved_map or not row_pieces.as_saved(table.shards, [s.shape for s in shards]):
        raise ValueError(
            f"The table {table.name!r} has {_described(variables)}, but the file has "
            f"{_described(found)}. Its `rows`, `dim`, `ids`, `admit_after` or `shared_rows` has "
            "changed."
        )
    for key in own_map:  # First, since a damaged map is refused.
        variables[key].assign(found[key])
    row_pieces.load(table.shards, shards)
    return row_pieces.sizes_of(shards)


def _described(parts: dict[str, Any]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]} {list(parts[key].shape)}" for key in sorted(parts))
