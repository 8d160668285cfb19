"""Keras optimizers whose steps cost what was looked up, whatever the size of the table."""

from tf_sparse_ops._src.optim.optimizers.ftrl import Ftrl
from tf_sparse_ops._src.optim.optimizers.loss_scale import LossScaleOptimizer
from tf_sparse_ops._src.optim.optimizers.rowwise_adagrad import RowwiseAdagrad

__all__ = ["Ftrl", "LossScaleOptimizer", "RowwiseAdagrad"]
