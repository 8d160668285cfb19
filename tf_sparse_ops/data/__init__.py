"""Data sets of graphs, for `fit`, `evaluate` and `predict`."""

from tf_sparse_ops._src.graph.graph_batches import batch_graphs
from tf_sparse_ops._src.graph.link_batches import sample_links
from tf_sparse_ops._src.graph.sampled_batches import sample_batches

__all__ = ["batch_graphs", "sample_batches", "sample_links"]
