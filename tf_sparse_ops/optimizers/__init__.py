"""Keras optimizers whose steps cost what was looked up, whatever the size of the table."""

from tf_sparse_ops._src import public as _public
from tf_sparse_ops._src.optim.optimizers.adagrad import Adagrad
from tf_sparse_ops._src.optim.optimizers.adam import Adam
from tf_sparse_ops._src.optim.optimizers.ftrl import Ftrl
from tf_sparse_ops._src.optim.optimizers.loss_scale import LossScaleOptimizer
from tf_sparse_ops._src.optim.optimizers.rowwise_adagrad import RowwiseAdagrad
from tf_sparse_ops._src.optim.optimizers.split import Split

__all__ = ["Adagrad", "Adam", "Ftrl", "LossScaleOptimizer", "RowwiseAdagrad", "Split"]

_public.claim_classes(__name__)
