"""The stochastic cast as a layer."""

from __future__ import annotations

from typing import Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.cast.functions import nearest_cast, stochastic_cast, target_type
from tf_sparse_ops._src.kernel_layer import SeededLayer, serializable
from tf_sparse_ops._src.types import DTypeLike, LayerOptions, Shape, TensorLike


@serializable
class StochasticCast(SeededLayer):
    """Casts with fresh stochastic rounding on each training call, and to nearest otherwise.

    >>> tso.layers.StochasticCast("int8")(tf.constant([0.5, 1.5, 300.0])).numpy()
    array([  0,   2, 127], dtype=int8)

    Args:
        target_dtype: int8, uint8, int16, int32, bfloat16 or float16.
        seed: An integer that makes the sequence of calls repeatable.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: Floats of any shape, dense or ragged.
        training: Whether to round at random.

    Returns:
        `x` as `target_dtype`.
    """

    config_names = ("target_dtype", "seed")

    def __init__(
        self, target_dtype: DTypeLike, seed: int | None = None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        # Autocast would round the input to nearest before the layer saw it.
        super().__init__(**kwargs | {"autocast": False})
        self.target_dtype: str = target_type("target_dtype", target_dtype).name
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def call(
        self, x: TensorLike | tf.RaggedTensor, training: bool | None = None
    ) -> tf.Tensor | tf.RaggedTensor:
        if isinstance(x, tf.RaggedTensor):
            return x.with_flat_values(self.call(x.flat_values, training))
        x = arguments.as_floats("x", x)
        if x.dtype.size == 2 and tf.as_dtype(self.target_dtype).is_floating:
            x = tf.cast(x, tf.float32)  # Mixed precision hands on halves, and this is exact.
        return keras.ops.cond(
            False if training is None else training,
            lambda: stochastic_cast(x, self.target_dtype, self.seed_generator.next()),
            lambda: nearest_cast(x, self.target_dtype),
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
