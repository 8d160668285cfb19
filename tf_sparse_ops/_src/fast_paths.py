"""The switch for the shortcuts that cc/core/fast_paths.h names, for tests and benchmarks."""

import os
from collections.abc import Collection

from tf_sparse_ops._src.library import ask_library, c_interface

NAMES = (ask_library("tso_fast_paths") or "").split()
_OFF: set[str] = set()


def is_on(name: str) -> bool:
    return name not in _OFF


def turn_off(names: Collection[str]) -> None:
    """Turns these off and all others on. A traced function keeps the ops that it has."""
    wanted = set(NAMES if "all" in names else names)
    if unknown := wanted - set(NAMES):
        raise ValueError(f"TSO_FAST_PATHS_OFF takes 'all' or some of {NAMES}, not {min(unknown)!r}")
    _OFF.clear()
    _OFF.update(wanted)
    c_interface.tso_turn_fast_paths_off(sum(1 << NAMES.index(name) for name in wanted))


turn_off(os.environ.get("TSO_FAST_PATHS_OFF", "").replace(",", " ").split())
