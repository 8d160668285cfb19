"""The types that the public signatures name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeAlias, TypedDict

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

Variable: TypeAlias = tf.Variable | keras.Variable
TensorLike: TypeAlias = tf.Tensor | Variable | npt.ArrayLike
"""Whatever `tf.convert_to_tensor` takes."""
BagsLike: TypeAlias = TensorLike | tf.RaggedTensor | tf.SparseTensor
TableLike: TypeAlias = TensorLike | Sequence[TensorLike]
"""A whole table, or its row shards."""
DTypeLike: TypeAlias = tf.DType | np.dtype[np.generic] | type[np.generic] | str
Shape: TypeAlias = tuple[int | None, ...]

Config: TypeAlias = Mapping[str, object]
Activation: TypeAlias = str | Config | Callable[[tf.Tensor], tf.Tensor] | None
Initializer: TypeAlias = str | Config | keras.Initializer | Callable[..., TensorLike]
Regularizer: TypeAlias = str | Config | Callable[[tf.Tensor], tf.Tensor] | None
Constraint: TypeAlias = str | Config | Callable[[tf.Tensor], tf.Tensor] | None
LearningRate: TypeAlias = (
    float | keras.optimizers.schedules.LearningRateSchedule | Callable[[], TensorLike]
)


class LayerOptions(TypedDict, total=False):
    """What every Keras layer takes."""

    name: str | None
    dtype: str | Config | keras.DTypePolicy | None
    trainable: bool
    autocast: bool
    activity_regularizer: Regularizer


class OptimizerOptions(TypedDict, total=False):
    """What every Keras optimizer takes."""

    name: str | None
    weight_decay: float | None
    clipnorm: float | None
    clipvalue: float | None
    global_clipnorm: float | None
    use_ema: bool
    ema_momentum: float
    ema_overwrite_frequency: int | None
    loss_scale_factor: float | None
    gradient_accumulation_steps: int | None


class DenseOptions(LayerOptions, total=False):
    kernel_initializer: Initializer
    kernel_regularizer: Regularizer
    kernel_constraint: Constraint
    bias_initializer: Initializer
    bias_regularizer: Regularizer
    bias_constraint: Constraint


class SciPyMatrix(Protocol):
    shape: tuple[int, ...]

    def tocoo(self) -> object: ...
