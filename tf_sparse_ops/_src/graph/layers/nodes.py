"""What a convolution is called with, in the one form that its formula sees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.edges import as_edges, num_receivers
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.stock.checks import require, with_shape
from tf_sparse_ops._src.target import on_the_host
from tf_sparse_ops._src.tensors import Size, ensure_shape, num_rows
from tf_sparse_ops._src.types import TensorLike

Rows: TypeAlias = TensorLike | tf.SparseTensor
Features: TypeAlias = Rows | tuple[Rows, Rows]
"""One set of nodes, or the sending and the receiving ones."""
_TOO_FEW_ROWS = (
    "The graph has {nodes} destinations, but `x` has {rows} rows. Where destinations are not the "
    "first of the sources, give a pair `(x_src, x_dst)`."
)


def is_pair(x_or_shape: Any) -> bool:
    """Whether this is `(x_src, x_dst)`, or the shapes of those."""
    return isinstance(x_or_shape, Sequence) and not isinstance(x_or_shape[0], int | None)


def feature_widths(x_shape: Any) -> tuple[int, int]:
    """Of the sending and of the receiving nodes."""
    at_src, at_dst = x_shape if is_pair(x_shape) else (x_shape, x_shape)
    if any(len(shape) not in (2, 3) or shape[-1] is None for shape in (at_src, at_dst)):
        raise ValueError(
            f"`x` must have shape [nodes, F] or [B, nodes, F] with F known, but has {x_shape}"
        )
    return at_src[-1], at_dst[-1]


class Nodes(NamedTuple):
    """Features have the nodes first: `[nodes, F]`, dense or sparse, or `[nodes, B, F]`."""

    edges: Edges
    src: tf.Tensor | tf.SparseTensor
    dst: tf.Tensor | tf.SparseTensor
    num_dst: Size
    is_pair: bool
    """Otherwise the destinations are the first of the sources."""

    @classmethod
    def of(cls, x: Any, src_index: Any, dst_index: TensorLike | None) -> Self:
        edges = as_edges(src_index, dst_index)
        if is_pair(x):
            src, dst = _nodes_first(x[0]), _nodes_first(x[1])
            return cls(edges, src, dst, num_rows(dst), is_pair=True)
        src = _nodes_first(x)
        num_dst = num_receivers(edges, None, src)
        return cls(
            edges, src, _first_rows(src, num_dst) if edges.dst_groups else src, num_dst, False
        )

    def with_every_destination(self) -> Self:
        """For a layer that adds each destination's own row, where a single one would broadcast."""
        if self.is_pair or not self.edges.dst_groups:
            return self
        rows, wanted = num_rows(self.src), self.num_dst
        if isinstance(rows, int) and isinstance(wanted, int) and rows < wanted:
            raise ValueError(_TOO_FEW_ROWS.format(nodes=wanted, rows=rows))
        with on_the_host():
            fit = rows >= wanted
        with require(fit, _TOO_FEW_ROWS, nodes=wanted, rows=rows):
            return self if fit is True else self._replace(dst=tf.identity(self.dst))

    def of_destinations(self, rows: tf.Tensor) -> tf.Tensor:
        """From rows for the sources, where those include the destinations."""
        return rows if self.dst is self.src else _first_rows(rows, self.num_dst)

    def edge_rows(self, name: str, value: TensorLike, width: int) -> tf.Tensor:
        rows = arguments.as_floats(name, value)
        arguments.check_shape(name, rows, shape := self.edges.dst_index.shape.concatenate([width]))
        return ensure_shape(with_shape(name, rows, [num_rows(self.edges.dst_index), width]), shape)


def dense(rows: tf.Tensor | tf.SparseTensor) -> tf.Tensor:
    if not isinstance(rows, tf.SparseTensor):
        return rows
    return ensure_shape(tf.sparse.to_dense(tf.sparse.reorder(rows)), rows.shape)


def nodes_in(x: Rows) -> Size:
    return num_rows(_nodes_first(x))


def destinations_of(x: Rows, count: Size) -> tf.Tensor | tf.SparseTensor:
    """The first nodes, in the layout of `x`."""
    rows = _nodes_first(x)
    given = num_rows(rows)
    with on_the_host():
        fit = given >= count
    with require(fit, _TOO_FEW_ROWS, nodes=count, rows=given):
        return signals_first(_first_rows(rows, count))


def signals_first(rows: tf.Tensor) -> tf.Tensor:
    return tf.transpose(rows, [1, 0, 2]) if rows.shape.rank == 3 else rows


def for_each_row(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`[len(rows), ...]`, with the axes of size 1 that line it up with `rows`."""
    for _ in range(rows.shape.rank - values.shape.rank):
        values = values[:, None]
    return values


def _nodes_first(x: Rows) -> tf.Tensor | tf.SparseTensor:
    if isinstance(x, tf.SparseTensor):
        arguments.check_rank("x", x, 2)
        return x
    rows = arguments.as_tensor("x", x)
    if rows.shape.rank is None:
        return tf.ensure_shape(rows, [None, None])
    if rows.shape.rank not in (2, 3):
        raise ValueError(f"`x` must have shape [nodes, F] or [B, nodes, F], but has {rows.shape}")
    return signals_first(rows)


def _first_rows(rows: tf.Tensor | tf.SparseTensor, count: Size) -> tf.Tensor | tf.SparseTensor:
    if isinstance(count, int) and rows.shape[0] == count:
        return rows
    if not isinstance(rows, tf.SparseTensor):
        # Unlike those of `rows[:count]`, neither this nor its gradient copies when all are kept.
        others = rows.shape.rank - 1
        with on_the_host():
            wanted = tf.cast(count, tf.int32)
        size = tf.minimum(wanted, tf.shape(rows)[0])
        first = tf.slice(rows, [0] * (1 + others), [size] + [-1] * others)
        known = min(count, rows.shape[0]) if isinstance(count, int) and rows.shape[0] else None
        return tf.ensure_shape(first, [known, *rows.shape[1:]])
    kept = tf.sparse.retain(rows, rows.indices[:, 0] < count)
    shape = [tf.minimum(rows.dense_shape[0], count), rows.shape[1] or rows.dense_shape[1]]
    return tf.SparseTensor(kept.indices, kept.values, shape)
