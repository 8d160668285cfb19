"""Keras metrics over ranked ids."""

from tf_sparse_ops._src import public as _public
from tf_sparse_ops._src.retrieval.metrics import MRR, NDCG, HitRate, Recall

__all__ = ["MRR", "NDCG", "HitRate", "Recall"]

_public.claim_classes(__name__)
