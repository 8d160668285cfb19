"""Keras layers. Importing the package is enough to load `.keras` files that hold them."""

from tf_sparse_ops._src.cast.layers import StochasticCast
from tf_sparse_ops._src.collection.layers.collection import EmbeddingCollection
from tf_sparse_ops._src.embedding.layers.embedding_bag import EmbeddingBag
from tf_sparse_ops._src.embedding.layers.hashed_bag import HashedEmbeddingBag
from tf_sparse_ops._src.embedding.layers.hashed_fields import HashedFields
from tf_sparse_ops._src.graph.layers.gat_conv import GATConv
from tf_sparse_ops._src.graph.layers.gcn_conv import GCNConv
from tf_sparse_ops._src.graph.layers.sage_conv import SAGEConv
from tf_sparse_ops._src.graph.layers.send_recv import EdgeSoftmax, SendRecv, SendUERecv, SendUV
from tf_sparse_ops._src.ranking.layers import RankAttention

__all__ = [
    "EdgeSoftmax",
    "EmbeddingBag",
    "EmbeddingCollection",
    "GATConv",
    "GCNConv",
    "HashedEmbeddingBag",
    "HashedFields",
    "RankAttention",
    "SAGEConv",
    "SendRecv",
    "SendUERecv",
    "SendUV",
    "StochasticCast",
]
