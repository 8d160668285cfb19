"""Tables over many machines."""

from tf_sparse_ops._src import public as _public
from tf_sparse_ops._src.distribute.strategy import ShardedStrategy

__all__ = ["ShardedStrategy"]

_public.claim_classes(__name__)
