"""Reads and checks the arrays of an .npz file."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from python.examples.program import DataError


def read(path: Path) -> dict[str, NDArray[Any]]:
    if not zipfile.is_zipfile(path):
        raise DataError("is not an .npz archive")
    try:
        with np.load(path) as archive:
            return dict(archive)
    except (ValueError, zipfile.BadZipFile) as error:
        raise DataError(f"must hold plain arrays of numbers: {error}") from error


def named(arrays: Mapping[str, NDArray[Any]], names: Sequence[str]) -> list[NDArray[Any]]:
    if missing := [name for name in names if name not in arrays]:
        raise DataError(f"lacks the arrays {', '.join(missing)}")
    return [arrays[name] for name in names]


def integers(
    name: str, array: NDArray[Any], shape: tuple[int, ...], end: Any, low: int = 0
) -> NDArray[np.int64]:
    """`end` bounds the values, and may be an array that broadcasts against them."""
    if array.dtype.kind not in "iu" or array.shape != shape:
        raise DataError(
            f"`{name}` must be integers of shape {shape}, but is {array.dtype} {array.shape}"
        )
    for position in map(tuple, np.argwhere((array < low) | (array >= end))[:1].tolist()):
        limit = np.broadcast_to(end, shape)[position]
        raise DataError(f"`{name}{list(position)}` = {array[position]} is not in [{low}, {limit})")
    return array.astype(np.int64)
