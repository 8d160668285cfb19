"""Fast, exact sparse ops for recommenders, click models and graph networks in Keras 3."""

from tf_sparse_ops import layers, optimizers
from tf_sparse_ops._export import export_portable
from tf_sparse_ops._forms import portable
from tf_sparse_ops._library import build_info
from tf_sparse_ops.ops.edge_softmax import edge_softmax
from tf_sparse_ops.ops.embedding_bag import embedding_bag
from tf_sparse_ops.ops.ftrl import sparse_apply_ftrl
from tf_sparse_ops.ops.graph import Graph
from tf_sparse_ops.ops.hashed_bag import HashedBagDetails, hashed_embedding_bag, hashed_positions
from tf_sparse_ops.ops.rank_attention import RankAttentionDetails, make_rank_offset, rank_attention
from tf_sparse_ops.ops.send_recv import SendRecvDetails, graph_send_recv, send_u_recv
from tf_sparse_ops.ops.send_ue_recv import send_ue_recv
from tf_sparse_ops.ops.send_uv import send_uv
from tf_sparse_ops.ops.stochastic_cast import stochastic_cast, stochastic_cast_with_key

__version__ = "0.1.0"

__all__ = [
    "Graph",
    "HashedBagDetails",
    "RankAttentionDetails",
    "SendRecvDetails",
    "build_info",
    "edge_softmax",
    "embedding_bag",
    "export_portable",
    "graph_send_recv",
    "hashed_embedding_bag",
    "hashed_positions",
    "layers",
    "make_rank_offset",
    "optimizers",
    "portable",
    "rank_attention",
    "send_u_recv",
    "send_ue_recv",
    "send_uv",
    "sparse_apply_ftrl",
    "stochastic_cast",
    "stochastic_cast_with_key",
]
