"""Reads and checks the arrays of an .npz file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from python.examples.program import DataError


def read(path: Path, *wanted: str | tuple[str, ...]) -> dict[str, NDArray[Any]]:
    """The arrays in that order, and no others. Of a tuple of names, the first that the file has."""
    if not zipfile.is_zipfile(path):
        raise DataError("is not an .npz archive, as `numpy.savez` writes, or is cut short")
    choices = [(names,) if isinstance(names, str) else names for names in wanted]
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            if missing := [names[0] for names in choices if not set(names) & set(file)]:
                has = ", ".join(file) or "none"
                raise DataError(f"lacks the arrays {', '.join(missing)}. It has {has}")
            found = [next(name for name in names if name in file) for names in choices]
            return {name: _array(file, name) for name in found}
    except (EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"is damaged: {error}") from None


def _array(file: np.lib.npyio.NpzFile, name: str) -> NDArray[Any]:
    try:
        return np.asarray(file[name])
    except ValueError as error:
        raise DataError(
            f"`{name}` must be a plain array, as `astype(int)` or `astype(str)` gives: {error}"
        ) from None


def flat(array: NDArray[Any]) -> NDArray[Any]:
    """A single row or column as a list, and anything else as it is."""
    return array.ravel() if array.ndim == 2 and 1 in array.shape else array


def whole(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """Integers, which may have been saved as floats."""
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind != "f":
        raise DataError(f"`{name}` must hold integers, but holds {array.dtype}")
    exact = 2 ** min(np.finfo(array.dtype).nmant + 1, 63)
    _refuse_any(name, array, array != np.round(array), "is not an integer")
    _refuse_any(name, array, np.abs(array) >= exact, f"may have been rounded by {array.dtype}")
    return array.astype(np.int64)


def integers(
    name: str, array: NDArray[Any], shape: tuple[int, ...], end: Any, low: int = 0
) -> NDArray[np.int64]:
    """`end` bounds the values, and may be an array that broadcasts against them."""
    if (given := flat(array) if len(shape) == 1 else array).shape != shape:
        raise DataError(f"`{name}` must have shape {shape}, but has {array.shape}")
    array = whole(name, given)
    if (outside := (array < low) | (array >= end)).any():
        limit = np.broadcast_to(end, shape)[outside][0]
        _refuse_any(name, array, outside, f"is not in [{low}, {limit})")
    return array.astype(np.int64)


def classes(name: str, array: NDArray[Any], count: int, end: int) -> NDArray[np.int64]:
    """As `integers`, but two classes may be booleans."""
    return integers(name, array.astype(np.int64) if array.dtype == bool else array, (count,), end)


def rows(arrays: dict[str, NDArray[Any]], ends: list[int]) -> list[NDArray[np.int64]]:
    """Tables with a column for each of `ends`, which may all have been saved transposed."""
    width = len(ends)
    for name, array in arrays.items():
        if array.ndim != 2 or width not in array.shape:
            raise DataError(f"`{name}` must have shape (n, {width}), but has {array.shape}")
    # The shape of a square table says nothing, so it follows the others.
    turned = any(array.shape[1] != width for array in arrays.values())
    if turned and any(len(array) != width for array in arrays.values()):
        shapes = ", ".join(f"`{name}` has {array.shape}" for name, array in arrays.items())
        raise DataError(f"needs all of shape (n, {width}) or all of ({width}, n), but {shapes}")
    if turned:
        return [integers(name, a, a.shape, np.c_[ends]).T for name, a in arrays.items()]
    return [integers(name, a, a.shape, ends) for name, a in arrays.items()]


def _refuse_any(name: str, array: NDArray[Any], wrong: NDArray[np.bool_], fault: str) -> None:
    for position in np.argwhere(wrong)[:1].tolist():
        raise DataError(f"`{name}{position}` = {array[tuple(position)]} {fault}")
