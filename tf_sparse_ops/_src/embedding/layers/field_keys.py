"""Which feature of a dict is which field of a `HashedFields`, whose weights depend on that."""

import hashlib
import json
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

Key = str | int
_BY_NAME = "With `fields=[names]`, a field keeps its vectors when others come or go."


def seed_of(name: Key) -> int:
    """Saved weights depend on this, so it never changes."""
    return int.from_bytes(hashlib.blake2b(str(name).encode(), digest_size=8).digest(), "little")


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
        self._file_had_none = self._has_warned = False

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
        are_strings = all(isinstance(key, str) for key in keys)
        if self.order and set(order) != set(self.order):
            self._warn_of_other_keys("was built with", self.order, order)
            return order
        if not (self.order and are_strings):
            self.order, self._file_had_none = order, False
        are_numbers = all(name.removeprefix("-").isdecimal() for name in order)
        if self._file_had_none and are_numbers and self.order != sorted(order, key=int):
            self._warn(
                "A file of 0.1.0 does not say whether the keys of a `HashedFields` were integers "
                "or strings, which sort differently. They are taken as strings. If they were "
                "integers, make the model with its own code and call `load_weights`."
            )
        return self.order

    def saved(self) -> str:
        return json.dumps({"order": self.order, "are_named": self.are_named})

    def load(self, saved: str | None) -> None:
        """`saved` is None for a file of 0.1.0."""
        state = json.loads(saved or '{"order": [], "are_named": false}')
        self._file_had_none = saved is None
        if state["are_named"] != self.are_named:
            self._warn(
                f"These weights were trained with{'out' * self.are_named} `fields`, "
                "which changes every vector. Make the `HashedFields` the same way."
            )
        elif state["order"] and not self.are_named:
            if self.order and set(state["order"]) != set(self.order):
                self._warn_of_other_keys("was trained with", state["order"], self.order)
            else:
                self.order = state["order"]

    def _warn_of_other_keys(self, origin: str, before: list[str], now: list[str]) -> None:
        self._warn(
            f"A `HashedFields` {origin} the keys {before}, but is given {now}. Fields go by their "
            f"sorted places, so some may get another's vectors. Use the same keys. {_BY_NAME}"
        )

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(message, stacklevel=4)
