"""Keras callbacks."""

from tf_sparse_ops._src.collection.layers.evict import Evict

__all__ = ["Evict"]
