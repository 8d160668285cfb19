"""Keras callbacks."""

from tf_sparse_ops._src import public as _public
from tf_sparse_ops._src.tables.layers.evict import Evict

__all__ = ["Evict"]

_public.claim_classes(__name__)
