"""Random calls of the raw casts, and their right results. See tests/fuzz."""

import numpy as np
import tensorflow as tf

from tests.cast import reference
from tests.fuzz.draw import HALVES, WIDE, Draw

EXACT = True


class Calls(Draw):
    def nearest_cast(self):
        x = 100 * self.rng.standard_normal((self.count, self.width), np.float32)
        targets = [np.int8, np.uint8, np.int16, np.int32] + HALVES * (self.dtype in WIDE)
        return {"x": x.astype(self.dtype), "dtype": tf.as_dtype(self.one_of(targets))}

    def stochastic_cast(self):
        return self.nearest_cast() | self.philox()


def nearest_cast(x, dtype):
    if dtype.is_integer:
        return [np.clip(np.rint(x), dtype.min, dtype.max)]
    largest = float(dtype.max)
    return [np.where(np.isinf(x), x, np.clip(x, -largest, largest)).astype(dtype.as_numpy_dtype)]


def stochastic_cast(x, key, counter, dtype):
    random = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[x.size], key=key, counter=np.append(counter, np.uint64(0))[:2], alg=1, dtype="uint32"
    )
    cast = reference.cast_to_int if dtype.is_integer else reference.cast_to_half
    return [cast(x, random.numpy().reshape(x.shape), dtype.as_numpy_dtype)]
