"""What both forms of the graph ops take."""

from typing import NamedTuple, Self, TypeAlias

import tensorflow as tf

from tf_sparse_ops._src.tensors import are_equal, num_rows
from tf_sparse_ops._src.types import TensorLike

REDUCE_OPS = ("sum", "mean", "max", "min")
MESSAGE_OPS = ("add", "sub", "mul", "div")
TIES = ("all", "split")


# A NamedTuple is what Keras, `tf.function` and `tf.data` all look inside. The arrays are uint32,
# since TensorFlow would keep int32 in host memory on a GPU.
class GraphArrays(NamedTuple):
    src: tf.Tensor
    src_starts: tf.Tensor
    src_edges: tf.Tensor
    src_neighbours: tf.Tensor
    dst: tf.Tensor
    dst_starts: tf.Tensor
    dst_edges: tf.Tensor
    dst_neighbours: tf.Tensor


EdgesLike: TypeAlias = TensorLike | GraphArrays
"""An index list, or a `Graph`."""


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

    def is_unmarked(self) -> bool | tf.Tensor:
        """False for a sampled block that is square, and so would pass for a whole graph.

        Its mark is a spare entry after one end's edge numbers. That shows in a shape, which goes
        wherever the arrays do, and which the host knows without waiting for a GPU.
        """
        if not self.dst_groups:
            return True
        return are_equal(num_rows(self.src_groups[1]), num_rows(self.dst_groups[1]))

    def is_loop(self) -> tf.Tensor:
        return tf.equal(tf.cast(self.src_index, tf.int64), tf.cast(self.dst_index, tf.int64))


class Attention(NamedTuple):
    """The tensors of cc/core/attention.h, in one wide type."""

    query: tf.Tensor
    key: tf.Tensor
    value: tf.Tensor
    attention: tf.Tensor | None = None
    bias: tf.Tensor | None = None
    edge_key: tf.Tensor | None = None
    edge_value: tf.Tensor | None = None
    keep: tf.Tensor | None = None


class Relation(NamedTuple):
    """Its types are places in a list of them."""

    edges: Edges
    src_type: int
    dst_type: int
    excluded: tf.Tensor


class Sampling(NamedTuple):
    """`seeds` and `num_nodes` have an entry for each type."""

    relations: list[Relation]
    seeds: list[tf.Tensor]
    num_nodes: tf.Tensor
    before: tf.Tensor | None
    """`[seeds of all types, relations]`."""
    fanouts: list[int]
    latest: bool
    seed: tf.Tensor


class SampledEdges(NamedTuple):
    """Their ends are places among the nodes."""

    src: tf.Tensor
    dst: tf.Tensor
    numbers: tf.Tensor


class Hop(NamedTuple):
    edges: list[SampledEdges]
    """For each relation."""
    nodes_after: list[tf.Tensor]
    """For each type."""


class Neighbourhood(NamedTuple):
    nodes: list[tf.Tensor]
    roots: list[tf.Tensor]
    """In time, each node's seed, counted through all types."""
    hops: list[Hop]
    """From the seeds outward."""
