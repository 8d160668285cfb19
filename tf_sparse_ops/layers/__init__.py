"""Keras layers. Importing the package is enough to load `.keras` files that hold them."""

from tf_sparse_ops._src import public as _public
from tf_sparse_ops._src.cast.layers import StochasticCast
from tf_sparse_ops._src.dense.layers import ConcatDense
from tf_sparse_ops._src.graph.layers.blocks import Destinations, DropEdge
from tf_sparse_ops._src.graph.layers.gat_conv import GATConv
from tf_sparse_ops._src.graph.layers.gatv2_conv import GATv2Conv
from tf_sparse_ops._src.graph.layers.gcn_conv import GCNConv
from tf_sparse_ops._src.graph.layers.gin_conv import GINConv
from tf_sparse_ops._src.graph.layers.graph_layer import GraphLayer
from tf_sparse_ops._src.graph.layers.graph_pool import GraphPool
from tf_sparse_ops._src.graph.layers.lg_conv import LGConv
from tf_sparse_ops._src.graph.layers.rgcn_conv import RGCNConv
from tf_sparse_ops._src.graph.layers.sage_conv import SAGEConv
from tf_sparse_ops._src.graph.layers.send_recv import EdgeSoftmax, SendRecv, SendUERecv, SendUV
from tf_sparse_ops._src.graph.layers.transformer_conv import TransformerConv
from tf_sparse_ops._src.graph.layers.typed_conv import TypedConv
from tf_sparse_ops._src.ranking.layers import RankAttention
from tf_sparse_ops._src.retrieval.layers.catalogue import Catalogue
from tf_sparse_ops._src.retrieval.layers.places import PerPlace
from tf_sparse_ops._src.retrieval.layers.retrieval import Retrieval
from tf_sparse_ops._src.retrieval.layers.sequence_attention import SequenceAttention
from tf_sparse_ops._src.tables.layers.collection import EmbeddingCollection
from tf_sparse_ops._src.tables.layers.embedding_bag import EmbeddingBag
from tf_sparse_ops._src.tables.layers.hashed_bag import HashedEmbeddingBag
from tf_sparse_ops._src.tables.layers.hashed_fields import HashedFields

__all__ = [
    "Catalogue",
    "ConcatDense",
    "Destinations",
    "DropEdge",
    "EdgeSoftmax",
    "EmbeddingBag",
    "EmbeddingCollection",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GraphLayer",
    "GraphPool",
    "HashedEmbeddingBag",
    "HashedFields",
    "LGConv",
    "PerPlace",
    "RGCNConv",
    "RankAttention",
    "Retrieval",
    "SAGEConv",
    "SendRecv",
    "SendUERecv",
    "SendUV",
    "SequenceAttention",
    "StochasticCast",
    "TransformerConv",
    "TypedConv",
]

_public.claim_classes(__name__)
