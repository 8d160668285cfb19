"""Edges as the raw graph ops take them."""

from collections.abc import Callable
from typing import NamedTuple, Self

import tensorflow as tf

from tf_sparse_ops import _arguments as arguments
from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._forms import is_portable
from tf_sparse_ops._library import raw_ops
from tf_sparse_ops._tensors import Size, num_rows
from tf_sparse_ops.portable_ops.edges import group_edges


class Edges(NamedTuple):
    """An end's groups are none, or a `Graph`'s three arrays, which spare the op its sort."""

    src_index: tf.Tensor
    src_groups: list[tf.Tensor]
    dst_index: tf.Tensor
    dst_groups: list[tf.Tensor]

    @classmethod
    def of_lists(cls, src_index: TensorLike, dst_index: TensorLike) -> Self:
        src, dst = arguments.as_index_pair(("src_index", "dst_index"), src_index, dst_index)
        return cls(src, [], dst, [])

    @classmethod
    def of(cls, op: tf.Operation, first_input: int) -> Self:
        src, *rest = op.inputs[first_input:]
        split, length = op.get_attr("Nsrc"), op.get_attr("Ndst")
        return cls(src, rest[:split], rest[split], rest[split + 1 :][:length])

    def grouped(self, num_src: Size, num_dst: Size) -> Self:
        if self.dst_groups:
            return self
        group = group_edges if is_portable() else raw_ops.tso_group_edges
        arrays = group(self.src_index, self.dst_index, num_src, num_dst)
        return type(self)(arrays[0], list(arrays[1:4]), arrays[4], list(arrays[5:]))

    def reversed(self) -> Self:
        return type(self)(self.dst_index, self.dst_groups, self.src_index, self.src_groups)

    def out_size(self, given: TensorLike | None, default: Callable[[], Size]) -> Size:
        if given is not None:
            return arguments.as_size("out_size", given)
        return num_rows(self.dst_groups[0]) - 1 if self.dst_groups else default()

    def in_degrees(self, num_src: Size, num_dst: Size) -> tf.Tensor:
        nothing = tf.zeros([num_src, 0])
        return raw_ops.tso_send_recv(nothing, num_dst, *self, with_counts=True)[1]

    def is_loop(self) -> tf.Tensor:
        return tf.equal(tf.cast(self.src_index, tf.int64), tf.cast(self.dst_index, tf.int64))


tf.no_gradient("Tso>GroupEdges")
