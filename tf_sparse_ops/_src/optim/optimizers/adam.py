"""Adam, on the rows that were looked up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.kernel_layer import serializable
from tf_sparse_ops._src.optim.optimizers.sparse import SparseOptimizer
from tf_sparse_ops._src.optim.specs import Step
from tf_sparse_ops._src.types import LearningRate, OptimizerOptions


@serializable
class Adam(SparseOptimizer, keras.optimizers.Adam):
    """`keras.optimizers.Adam` for a whole model, which in a table steps only the rows looked up.

    Other rows keep their bits, and so do their moments. Repeated rows are summed first. The bias
    correction follows the optimizer's count of steps, as in PyTorch's `SparseAdam`.

    >>> table = keras.Variable([[1.0], [1.0]])
    >>> first_row = tf.IndexedSlices(tf.ones([1, 1]), tf.constant([0]))
    >>> tso.optimizers.Adam(0.25).apply([first_row], [table])
    >>> table.numpy().round(3).tolist()
    [[0.75], [1.0]]

    Args:
        learning_rate: A float, a schedule or a callable.
        beta_1: How much of the mean of the gradients a step keeps.
        beta_2: How much of the mean of their squares a step keeps.
        epsilon: Added to the root of that mean.
        amsgrad: Whether to divide by the largest such mean so far.
        *args: The options of every Keras optimizer, in the order of Keras's `Adam`.
        lazy_decay: Whether `weight_decay` shrinks only those rows of a table that step.
        seed: Picks the random stream that rounds a half-precision weight.
        **kwargs: The same options by name, such as `clipnorm`.
    """

    config_names = ("lazy_decay", "seed")

    def __init__(
        self,
        learning_rate: LearningRate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        *args: float | str | None,
        lazy_decay: bool = True,
        seed: int | None = None,
        **kwargs: Unpack[OptimizerOptions],
    ) -> None:
        for name, beta in ("beta_1", beta_1), ("beta_2", beta_2):
            if not 0 <= beta < 1:
                raise ValueError(f"`{name}` = {beta} is not in [0, 1)")
        arguments.check_not_negative("epsilon", epsilon)
        super().__init__(
            learning_rate, beta_1, beta_2, epsilon, amsgrad, *args, seed=seed, **kwargs
        )
        self.lazy_decay = lazy_decay

    def _slot_names(self) -> Sequence[str]:
        return ["momentum", "velocity", *["velocity_hat"] * bool(self.amsgrad)]

    def _rule(self, lr: tf.Tensor) -> Step:
        count = tf.cast(self.iterations + 1, lr.dtype)
        first, second = (
            1 - tf.convert_to_tensor(beta, lr.dtype) ** count for beta in (self.beta_1, self.beta_2)
        )
        settings = self.beta_1, self.beta_2, self.epsilon
        return Step("amsgrad" if self.amsgrad else "adam", lr * tf.sqrt(second) / first, settings)
