"""Random calls of the ops that pack messages, and their right results. See tests/fuzz."""

import numpy as np
import tensorflow as tf

from tests.fuzz.draw import INDICES, Draw, NoRightResultError

EXACT = True


class Calls(Draw):
    def pack_messages(self):
        counts = self.rng.integers(4, size=[self.one_of([1, 3]), self.one_of([1, 2, 4])])
        parts = [
            self.rng.integers(99, size=[rows, *self.one_of([(), (0,), (3,), (2, 2)])]).astype(
                self.one_of([*INDICES, np.uint8])
            )
            for rows in counts.sum(axis=0)
        ]
        return {"parts": parts, "counts": counts, "words": np.array(100)}

    def unpack_messages(self):
        call = self.pack_messages()
        return {
            "messages": pack_messages(**call)[0],
            "counts": call["counts"],
            "T": [tf.as_dtype(part.dtype) for part in call["parts"]],
            "row_shapes": [part.shape[1:] for part in call["parts"]],
        }


def pack_messages(parts, counts, words):
    if any(part.dtype.kind == "f" for part in parts):  # They reach this as float64.
        raise NoRightResultError
    words = words.item()
    cuts = np.cumsum(counts, axis=0)[:-1].T
    pieces = [np.split(part, own) for part, own in zip(parts, cuts, strict=True)]
    messages = [b"".join(each[w].tobytes() for each in pieces) for w in range(len(counts))]
    data = b"".join(message.ljust(4 * words, b"\0") for message in messages)
    return [np.frombuffer(data, np.int32).reshape(len(counts), words)]


def unpack_messages(messages, counts, T, row_shapes):  # noqa: N803
    dtypes = [each.as_numpy_dtype for each in T]
    parts = [[np.zeros([0, *shape])] for shape in row_shapes]
    for message, own in zip(messages, counts, strict=True):
        data = message.tobytes()
        for part, rows, dtype, shape in zip(parts, own, dtypes, row_shapes, strict=True):
            values = np.frombuffer(data, dtype, rows * int(np.prod(shape)))
            part.append(values.reshape(rows, *shape))
            data = data[values.nbytes :]
    return list(map(np.concatenate, parts))
