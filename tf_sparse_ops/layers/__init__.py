"""Keras layers. Importing the package is enough to load `.keras` files that hold them."""

from tf_sparse_ops.layers.hashed_bag import HashedEmbeddingBag
from tf_sparse_ops.layers.rank_attention import RankAttention
from tf_sparse_ops.layers.send_recv import SendRecv
from tf_sparse_ops.layers.stochastic_cast import StochasticCast

__all__ = ["HashedEmbeddingBag", "RankAttention", "SendRecv", "StochasticCast"]
