"""Which feature of a dict is which field of a `HashedFields`, whose weights depend on that."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tf_sparse_ops._src.tables.config import seed_of

Key = str | int
_BY_NAME = "With `fields=[names]`, a field keeps its vectors when others come or go."


class FieldKeys:
    """The keys in the fields' order, as strings, since a config turns integer keys into those."""

    def __init__(self, fields: Sequence[Key] | None) -> None:
        if fields is not None:
            if isinstance(fields, str) or not all(isinstance(name, Key) for name in fields):
                raise TypeError(
                    f"`fields` must be a list of strings or integers, but is {fields!r}"
                )
            if not 0 < len(fields) == len(set(map(str, fields))):
                raise ValueError(f"`fields` must name each field once, but is {fields!r}")
        self.are_named = fields is not None
        self.order = [str(name) for name in fields or ()]
        self._order_is_a_guess = False

    def seeds(self) -> list[int] | None:
        return [seed_of(name) for name in self.order] if self.are_named else None

    def in_order(self, features: Mapping[Any, Any]) -> dict[Any, Any]:
        key_of = {str(key): key for key in features}
        if not self.are_named:
            return {key_of[name]: features[key_of[name]] for name in self._order_of(features)}
        if missing := [name for name in self.order if name not in key_of]:
            raise ValueError(f"`ids` lacks the fields {missing}. It has {list(key_of)}.")
        return {key_of[name]: features[key_of[name]] for name in self.order}

    def _order_of(self, keys: Collection[Any]) -> list[str]:
        order = [str(key) for key in sorted(keys)]
        if self.order and set(order) != set(self.order):
            raise _other_keys("was built with", self.order, order)
        are_strings = all(isinstance(key, str) for key in keys)
        if not self.order or (self._order_is_a_guess and not are_strings):
            self.order, self._order_is_a_guess = order, False
        return self.order

    def saved(self) -> dict[str, Any]:
        return {"order": self.order, "are_named": self.are_named}

    def load(self, saved: Mapping[str, Any]) -> None:
        if saved["are_named"] != self.are_named:
            raise ValueError(
                f"These weights were trained with{'out' * self.are_named} `fields`, "
                "which changes every vector. Make the `HashedFields` the same way."
            )
        if saved["order"] and not self.are_named:
            if self.order and set(saved["order"]) != set(self.order):
                raise _other_keys("was trained with", saved["order"], self.order)
            self.order, self._order_is_a_guess = saved["order"], False

    def load_none(self, *, is_from_the_file: bool) -> None:
        """For a file of 0.1.0. Only the model's own code still knows the type of the keys."""
        self.load({"order": [], "are_named": False})
        self._order_is_a_guess = True
        are_numbers = all(name.removeprefix("-").isdecimal() for name in self.order)
        if is_from_the_file and are_numbers and self.order != sorted(self.order, key=int):
            raise ValueError(
                "A file of 0.1.0 does not say whether the keys of a `HashedFields` were integers "
                "or strings, which sort differently. Make the model with its own code, and call "
                "`load_weights` on this file."
            )


def _other_keys(origin: str, before: list[str], now: list[str]) -> ValueError:
    return ValueError(
        f"A `HashedFields` {origin} the keys {before}, but is given {now}. Fields go by their "
        f"sorted places, so some would get another's vectors. Use the same keys. {_BY_NAME}"
    )
