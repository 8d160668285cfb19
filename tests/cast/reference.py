"""The rule of the casts in plain NumPy, sharing nothing with the kernels."""

import numpy as np


def cast_to_int(x, random, dtype):
    """`x` is float64, in which every step here is exact."""
    magnitude = np.minimum(np.abs(np.nan_to_num(x, nan=0)), 2.0**40)
    low = np.floor(magnitude)
    rounded = low + (random < np.floor((magnitude - low) * 2.0**32))
    return np.clip(np.copysign(rounded, x), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def cast_to_half(x, random, dtype):
    """Finds the neighbours in a sorted list of all the target's finite magnitudes."""
    with np.errstate(invalid="ignore"):
        grid = np.arange(2**15, dtype=np.uint16).view(dtype).astype(np.float64)
    grid = grid[np.isfinite(grid)]
    magnitude = np.minimum(np.abs(np.nan_to_num(x)), grid[-1])
    low = np.minimum(np.searchsorted(grid, magnitude, side="right") - 1, len(grid) - 2)
    fraction = (magnitude - grid[low]) / (grid[low + 1] - grid[low])
    rounded = grid[low + (random < np.floor(fraction * 2.0**32))]
    return np.where(np.isfinite(x), np.copysign(rounded, x), x)
