"""The product with a normalised adjacency matrix, which GCN and LightGCN share."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from tf_sparse_ops._src import fast_paths, target
from tf_sparse_ops._src.graph.degrees import as_edge_weight, inverse_roots, weighted_degrees
from tf_sparse_ops._src.graph.edges import grouped
from tf_sparse_ops._src.graph.layers.nodes import Nodes, for_each_row
from tf_sparse_ops._src.graph.native import propagate as native
from tf_sparse_ops._src.graph.send_recv import send_along
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_along
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.stock.checks import all_hold, require
from tf_sparse_ops._src.stock.segments import numbers, sums, take
from tf_sparse_ops._src.tensors import Size, are_equal, num_rows, num_runs
from tf_sparse_ops._src.types import TensorLike

_ON_A_BLOCK = (
    "A block of {sources} sources and {targets} destinations does not know its nodes' degrees. "
    "Make the layer with `normalize=False`, and pass it `edge_weight` from `tso.gcn_weights`."
)


class Normalizing:
    """A layer that divides by degrees, which a block knows only if it is told."""

    _whole_degrees: tf.Tensor | None = None
    add_self_loops = False

    @contextlib.contextmanager
    def _knowing_degrees(self, of_sources: tf.Tensor) -> Iterator[None]:
        """For a block that has all the edges into its destinations. They count any added loops."""
        self._whole_degrees = of_sources
        try:
            yield
        finally:
            self._whole_degrees = None

    def _propagate(
        self, nodes: Nodes, rows: tf.Tensor, edge_weight: TensorLike | None, normalize: bool
    ) -> tf.Tensor:
        if self._whole_degrees is None or edge_weight is not None or not normalize:
            return _propagate(nodes, rows, edge_weight, normalize, self.add_self_loops)
        degrees = tf.cast(self._whole_degrees, rows.dtype)
        scale = for_each_row(inverse_roots(degrees, are_counts=True), rows)
        totals = _propagate(nodes, scale * rows, None, False, self.add_self_loops)
        return nodes.of_destinations(scale) * totals


def _propagate(
    nodes: Nodes, rows: tf.Tensor, edge_weight: TensorLike | None, normalize: bool, self_loops: bool
) -> tf.Tensor:
    """`rows` are the sources'."""
    edges, size = nodes.edges, nodes.num_dst
    weights = (
        None if edge_weight is None else tf.cast(as_edge_weight(edge_weight, edges), rows.dtype)
    )
    if not (normalize or self_loops):
        return _adjacency_times(edges, weights, rows, size)
    if not normalize:
        own_rows = nodes.with_every_destination().of_destinations(rows)
        weights, own_weights = _with_one_loop_each(edges, weights, size, rows.dtype)
        totals = _adjacency_times(edges, weights, rows, size)
        return totals + for_each_row(own_weights, rows) * own_rows

    sources = num_runs(edges.src_groups[0]) if edges.src_groups else size
    is_unmarked = edges.is_unmarked()
    with target.on_the_host():
        is_whole = all_hold(sources == size, is_unmarked)
    if is_whole is False:
        raise ValueError(_ON_A_BLOCK.format(sources=sources, targets=size))
    mismatch = "the graph has {nodes} nodes, but `x` has {rows} rows"
    with (
        require(is_whole, _ON_A_BLOCK, sources=sources, targets=size),
        require(are_equal(num_rows(rows), size), mismatch, nodes=size, rows=num_rows(rows)),
    ):
        if weights is None and target.current().has_kernels and fast_paths.is_on("fused_gcn"):
            return native.propagate(grouped(edges, size, size), rows, bool(self_loops))
        # The loops are a term of their own, so that a Graph need not be grouped again.
        loops = None
        if self_loops:
            weights, loops = _with_one_loop_each(edges, weights, size, rows.dtype)
        degrees = _degrees(edges, weights, size, rows.dtype)
    degrees = degrees if loops is None else degrees + loops
    scale = for_each_row(inverse_roots(degrees, are_counts=edge_weight is None), rows)
    totals = _adjacency_times(edges, weights, scaled := scale * rows, size)
    return scale * (totals if loops is None else totals + for_each_row(loops, rows) * scaled)


def _adjacency_times(
    edges: Edges, weights: tf.Tensor | None, rows: tf.Tensor, size: Size
) -> tf.Tensor:
    if weights is None:
        return send_along(edges, rows, out_size=size)[0]
    return send_ue_along(edges, rows, weights, "mul", out_size=size)


def _degrees(edges: Edges, weights: tf.Tensor | None, size: Size, dtype: tf.DType) -> tf.Tensor:
    if weights is not None:
        return weighted_degrees(edges, weights, size)
    if not edges.dst_groups:
        return send_along(edges, tf.ones([size], dtype))[0]
    starts = tf.cast(edges.dst_groups[0], tf.int64)
    return tf.cast(starts[1:] - starts[:-1], dtype)


def _with_one_loop_each(
    edges: Edges, weights: tf.Tensor | None, size: Size, dtype: tf.DType
) -> tuple[tf.Tensor | None, tf.Tensor]:
    """Weights for the edges, and for extra loops, that add up to one loop a node."""
    dst = tf.cast(edges.dst_index, tf.int64)
    # A bad index is left for the op on all the edges, which can say where it stands.
    looped = tf.where(edges.is_loop() & (dst >= 0) & (dst < size), dst, -1)
    # A GPU has no segment reductions for int64.
    loops = tf.cast(sums(tf.ones_like(looped, tf.float64), looped, size), dtype)
    if weights is None:
        return None, 1 - loops
    places = tf.cast(numbers(num_rows(dst)), tf.float64)
    last = take(tf.math.unsorted_segment_max(places, looped, size), looped)
    return tf.where(places >= last, weights, 0), tf.cast(loops == 0, dtype)
