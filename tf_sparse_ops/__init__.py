"""Fast, exact sparse ops for recommenders, click models and graph networks in Keras 3."""

from tf_sparse_ops import callbacks, data, distribute, layers, metrics, optimizers
from tf_sparse_ops._src import public as _public
from tf_sparse_ops._src.cast.functions import stochastic_cast, stochastic_cast_with_key
from tf_sparse_ops._src.checkpoint import checkpoint
from tf_sparse_ops._src.compat import tracing as _tracing
from tf_sparse_ops._src.export.deltas import export_delta
from tf_sparse_ops._src.export.saved_model import export, export_portable
from tf_sparse_ops._src.graph.attention import graph_attention
from tf_sparse_ops._src.graph.degrees import gcn_weights
from tf_sparse_ops._src.graph.edge_softmax import edge_softmax
from tf_sparse_ops._src.graph.graph import Graph, as_graph
from tf_sparse_ops._src.graph.layers.model import GraphModel
from tf_sparse_ops._src.graph.layers.prediction import predict_nodes
from tf_sparse_ops._src.graph.sampling import Sample, sample_neighbors, sample_non_edges
from tf_sparse_ops._src.graph.send_recv import SendRecvDetails, graph_send_recv, send_u_recv
from tf_sparse_ops._src.graph.send_ue_recv import send_ue_recv
from tf_sparse_ops._src.graph.send_uv import send_uv
from tf_sparse_ops._src.graph.splitting import split_edges
from tf_sparse_ops._src.library import build_info
from tf_sparse_ops._src.model import Model
from tf_sparse_ops._src.optim.ftrl import sparse_apply_ftrl
from tf_sparse_ops._src.ranking.functions import (
    RankAttentionDetails,
    make_rank_offset,
    rank_attention,
)
from tf_sparse_ops._src.retrieval.functions import sequence_attention, softmax_loss, top_k
from tf_sparse_ops._src.tables.config import Feature, Table
from tf_sparse_ops._src.tables.embedding_bag import embedding_bag
from tf_sparse_ops._src.tables.hashed_bag import (
    HashedBagDetails,
    hashed_embedding_bag,
    hashed_positions,
)
from tf_sparse_ops._src.tables.layers.quantizing import quantize
from tf_sparse_ops._src.tables.quantized import (
    dequantize_table,
    quantize_table,
    quantized_embedding_bag,
)
from tf_sparse_ops._src.target import portable
from tf_sparse_ops._src.warm_start.models import warm_start

__version__ = "0.3.0"

__all__ = [
    "Feature",
    "Graph",
    "GraphModel",
    "HashedBagDetails",
    "Model",
    "RankAttentionDetails",
    "Sample",
    "SendRecvDetails",
    "Table",
    "as_graph",
    "build_info",
    "callbacks",
    "checkpoint",
    "data",
    "dequantize_table",
    "distribute",
    "edge_softmax",
    "embedding_bag",
    "export",
    "export_delta",
    "export_portable",
    "gcn_weights",
    "graph_attention",
    "graph_send_recv",
    "hashed_embedding_bag",
    "hashed_positions",
    "layers",
    "make_rank_offset",
    "metrics",
    "optimizers",
    "portable",
    "predict_nodes",
    "quantize",
    "quantize_table",
    "quantized_embedding_bag",
    "rank_attention",
    "sample_neighbors",
    "sample_non_edges",
    "send_u_recv",
    "send_ue_recv",
    "send_uv",
    "sequence_attention",
    "softmax_loss",
    "sparse_apply_ftrl",
    "split_edges",
    "stochastic_cast",
    "stochastic_cast_with_key",
    "top_k",
    "warm_start",
]

_tracing.keep_from_autograph(__name__)
_public.claim_classes(__name__)
