"""Keras layers. Importing the package is enough to load `.keras` files that hold them."""

from tf_sparse_ops.layers.embedding_bag import EmbeddingBag
from tf_sparse_ops.layers.gat_conv import GATConv
from tf_sparse_ops.layers.gcn_conv import GCNConv
from tf_sparse_ops.layers.hashed_bag import HashedEmbeddingBag
from tf_sparse_ops.layers.hashed_fields import HashedFields
from tf_sparse_ops.layers.rank_attention import RankAttention
from tf_sparse_ops.layers.sage_conv import SAGEConv
from tf_sparse_ops.layers.send_recv import EdgeSoftmax, SendRecv, SendUERecv, SendUV
from tf_sparse_ops.layers.stochastic_cast import StochasticCast

__all__ = [
    "EdgeSoftmax",
    "EmbeddingBag",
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
