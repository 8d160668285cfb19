"""What both forms of the graph ops take."""

from typing import NamedTuple, Self

import tensorflow as tf

REDUCE_OPS = ("sum", "mean", "max", "min")
MESSAGE_OPS = ("add", "sub", "mul", "div")
TIES = ("all", "split")


class Edges(NamedTuple):
    """An end's groups are none, or a `Graph`'s three arrays, which spare the op its sort."""

    src_index: tf.Tensor
    src_groups: list[tf.Tensor]
    dst_index: tf.Tensor
    dst_groups: list[tf.Tensor]

    @classmethod
    def of_graph(cls, arrays: list[tf.Tensor]) -> Self:
        return cls(arrays[0], arrays[1:4], arrays[4], arrays[5:])

    def reversed(self) -> Self:
        return type(self)(self.dst_index, self.dst_groups, self.src_index, self.src_groups)

    def is_loop(self) -> tf.Tensor:
        return tf.equal(tf.cast(self.src_index, tf.int64), tf.cast(self.dst_index, tf.int64))
