"""What both forms of a lookup take."""

from typing import NamedTuple, Self

import tensorflow as tf

COMBINERS = ("sum", "mean", "sqrtn", "max", "single")


def shard_spans(rows: int, count: int) -> list[range]:
    return [range(rows * shard // count, rows * (shard + 1) // count) for shard in range(count)]


class Lookup(NamedTuple):
    """The inputs and attributes that the raw ops share. A list holds one tensor or none."""

    ids: tf.Tensor
    padding_id: list[tf.Tensor]
    offsets: list[tf.Tensor]
    per_id_weights: list[tf.Tensor]
    combiner: str
    dim: int
    hash: str
    seed: int

    @classmethod
    def of_rows(cls, rows: tf.Tensor) -> Self:
        """Reads these rows of a plain table, and zeros for -1."""
        return cls(rows, [tf.constant(-1, tf.int64)], [], [], "single", 0, "none", 0)
