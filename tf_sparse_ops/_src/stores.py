"""The stores that Keras hands to a layer's `save_own_variables` and `load_own_variables`."""

from typing import Any

import numpy as np
import numpy.typing as npt


def entries_of(store: Any) -> dict[str, Any]:
    """A copy, from which a layer can take its extra entries before Keras counts the rest."""
    return {name: store[name] for name in store.keys()}  # noqa: SIM118


def numbered(entries: dict[str, Any]) -> list[Any]:
    """Those that Keras names by their places."""
    return [entries[name] for name in sorted(filter(str.isdecimal, entries), key=int)]


def from_text(text: str) -> npt.NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


def to_text(entry: Any) -> str:
    return np.asarray(entry).tobytes().decode()
