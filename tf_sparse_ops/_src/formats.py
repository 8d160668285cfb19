"""The version that saved files state, so that they keep their meaning when a default changes."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 3
"""Raise it with any change to what a config or a weights file means."""
OF_RELEASE_0_2 = 2
"""The version of a file that states none, as those of 0.1.0 and 0.2 do not."""
VERSION_KEY = "format_version"


def version_of(saved: Mapping[str, Any]) -> int:
    version: int = saved.get(VERSION_KEY, OF_RELEASE_0_2)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This was saved in format {version}, by a later release of tf_sparse_ops than this "
            f"one, which reads formats up to {FORMAT_VERSION}. Upgrade the package."
        )
    return version


def take_version(options: dict[str, Any]) -> int:
    """For a constructor, which may be given a config as its keyword arguments."""
    return version_of({VERSION_KEY: options.pop(VERSION_KEY, FORMAT_VERSION)})


def without_version(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name != VERSION_KEY}
