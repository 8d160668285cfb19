"""Random typed graphs, with repeated edges, loops and both directions."""

import numpy as np

import tf_sparse_ops as tso

KEYS = ["a__r__a", "a__r__b", "a__s__b", "b__r__a", "b__r__c", "c__r__a"]


def random_graphs(rng, sizes, edges=30):
    graphs = {}
    for key in KEYS:
        num_src, num_dst = sizes[key[0]], sizes[key[-1]]
        count = edges if num_src * num_dst else 0
        src, dst = (rng.integers(max(size, 1), size=count) for size in (num_src, num_dst))
        graphs[key] = tso.Graph(src, dst, num_src, num_dst)
    return graphs


def ends(graph):
    return np.stack(graph.edges())
