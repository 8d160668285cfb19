"""Keras callbacks."""

from tf_sparse_ops._src import public as _public
from tf_sparse_ops._src.distribute.checkpoint_callback import Checkpoint
from tf_sparse_ops._src.export.publish import Publish
from tf_sparse_ops._src.tables.layers.evict import Evict

__all__ = ["Checkpoint", "Evict", "Publish"]

_public.claim_classes(__name__)
