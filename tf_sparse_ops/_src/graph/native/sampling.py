"""The raw ops that sample a graph."""

from collections.abc import Sequence

import tensorflow as tf

from tf_sparse_ops._src.graph.specs import Edges, Hop
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.tensors import Size


def sample_neighbors(
    edges: Edges, seeds: tf.Tensor, excluded: tf.Tensor, fanouts: Sequence[int], seed: tf.Tensor
) -> tuple[tf.Tensor, list[Hop]]:
    """The nodes, and the hops from the seeds outward."""
    nodes, counts, *lists = raw_ops.tso_sample_neighbors(
        edges.dst_index, edges.dst_groups, seeds, excluded, seed, fanouts=fanouts, hops=len(fanouts)
    )
    return nodes, list(map(Hop, *lists, tf.unstack(counts, len(fanouts))))


def sample_non_edges(
    edges: Edges, count: Size, seed: tf.Tensor, loops: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    src, dst = raw_ops.tso_sample_non_edges(count, seed, *edges, loops=loops)
    return src, dst


tf.no_gradient("Tso>SampleNeighbors")
tf.no_gradient("Tso>SampleNonEdges")
