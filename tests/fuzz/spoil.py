"""Ways to get one argument of a call wrong."""

import numpy as np

from tests.fuzz.draw import FLOATS, INDICES


def _other_shape(draw, array):
    shape = list(array.shape)
    change = draw.one_of(["add", "drop", "resize", "resize"]) if shape else "add"
    axis = draw.rng.integers(len(shape) + (change == "add"))
    if change == "add":
        shape.insert(axis, draw.one_of([0, 1, 2]))
    elif change == "drop":
        del shape[axis]
    else:
        shape[axis] = draw.one_of([0, 1, max(shape[axis] - 1, 0), shape[axis] + 1])
    return np.resize(array if array.size else np.ones(1, array.dtype), shape)


def _other_type(draw, array):
    return array.astype(draw.one_of([*FLOATS, *INDICES, np.uint32, np.bool_]))


def _other_value(draw, array):
    array = array.copy()
    if array.dtype.kind not in "iu":
        return -array if array.ndim == 0 and array.dtype in FLOATS else array
    if array.size:
        place = draw.rng.integers(array.size)
        # Sizes near 2^31 are valid, and would take all the memory there is.
        step = draw.one_of([-1, 1, -9, 9, 300, -(2**31), -(2**62), 2**62, 2**40 + 2**31])
        array.flat[place] = (array.astype(np.int64).flat[place] + step).astype(array.dtype)
    return array


def _spoiled(draw, value, choices):
    if isinstance(value, list):
        if not value or draw.rng.random() < 0.2:
            return draw.one_of([[], value * 2, value[1:]])
        place = draw.rng.integers(len(value))
        return [*value[:place], _spoiled(draw, value[place], choices), *value[place + 1 :]]
    if isinstance(value, np.ndarray | np.generic):
        change = draw.one_of([_other_shape, _other_shape, _other_value, _other_value, _other_type])
        return np.asarray(change(draw, np.asarray(value)))
    return draw.one_of(choices or [value])


@np.errstate(all="ignore")
def spoil(draw, inputs, choices):
    name = draw.one_of(list(inputs))
    return inputs | {name: _spoiled(draw, inputs[name], choices.get(name))}
