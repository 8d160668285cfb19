"""The raw ops that sample a graph."""

from itertools import islice

import tensorflow as tf

from tf_sparse_ops._src.graph.specs import Edges, Hop, Neighbourhood, SampledEdges, Sampling
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.tensors import Size


def sample_neighbors(call: Sampling) -> Neighbourhood:
    edges, src_types, dst_types, excluded = zip(*call.relations, strict=True)
    hops, count = len(call.fanouts), len(call.relations)
    sizes, nodes, roots, *lists = raw_ops.tso_sample_relations(
        [each.dst_index for each in edges],
        *([each.dst_groups[part] for each in edges] for part in range(3)),
        excluded,
        call.seeds,
        call.num_nodes,
        [] if call.before is None else [call.before],
        call.seed,
        src_types=src_types,
        dst_types=dst_types,
        fanouts=call.fanouts,
        latest=call.latest,
        lists=hops * count,
    )
    drawn, after = map(SampledEdges, *lists), iter(tf.unstack(sizes, hops * len(nodes)))
    each_hop = [Hop([*islice(drawn, count)], [*islice(after, len(nodes))]) for _ in range(hops)]
    return Neighbourhood(nodes, roots, each_hop)


def sample_non_edges(
    edges: Edges, count: Size, seed: tf.Tensor, loops: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    src, dst = raw_ops.tso_sample_non_edges(count, seed, *edges, loops=loops)
    return src, dst


tf.no_gradient("Tso>SampleNeighbors")
tf.no_gradient("Tso>SampleRelations")
tf.no_gradient("Tso>SampleNonEdges")
