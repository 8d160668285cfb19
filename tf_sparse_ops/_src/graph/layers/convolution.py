"""What the graph convolutions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.kernel_layer import KernelLayer, weight_config
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.types import (
    Activation,
    Constraint,
    Initializer,
    LayerOptions,
    Regularizer,
    Shape,
    TensorLike,
)

Features: TypeAlias = TensorLike | tuple[TensorLike, TensorLike]
"""One set of nodes, or the sending and the receiving ones."""


class ConvolutionOptions(LayerOptions, total=False):
    kernel_initializer: Initializer
    kernel_regularizer: Regularizer
    kernel_constraint: Constraint
    bias_initializer: Initializer
    bias_regularizer: Regularizer
    bias_constraint: Constraint


def as_pair(x: Any) -> tuple[TensorLike, TensorLike]:
    return (x[0], x[1]) if is_pair(x) else (x, x)


def is_pair(x_or_shape: Any) -> bool:
    """Whether this is `(x_src, x_dst)`, or the shapes of those."""
    return isinstance(x_or_shape, Sequence) and not isinstance(x_or_shape[0], int | None)


class Convolution(KernelLayer):
    """A graph layer with kernels, a bias and an activation.

    Under mixed precision, only the matrix products are in the half type.
    """

    def __init__(
        self,
        units: int,
        activation: Activation,
        use_bias: bool,
        *,
        kernel_initializer: Initializer = "glorot_uniform",
        kernel_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        bias_initializer: Initializer = "zeros",
        bias_regularizer: Regularizer = None,
        bias_constraint: Constraint = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.units = arguments.integer("units", units, 1)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.bias_constraint = keras.constraints.get(bias_constraint)

    @property
    def output_width(self) -> int:
        return self.units

    def _feature_widths(self, x_shape: Any) -> tuple[int, int]:
        """Of the sending and of the receiving nodes."""
        at_src, at_dst = x_shape if is_pair(x_shape) else (x_shape, x_shape)
        if any(len(shape) != 2 or shape[1] is None for shape in (at_src, at_dst)):
            raise ValueError(f"`x` must have shape [nodes, F] with F known, but has {x_shape}")
        return at_src[1], at_dst[1]

    def _add_kernel(self, name: str, shape: tuple[int, int]) -> keras.Variable:
        initializer = self.kernel_initializer
        if self.weights and isinstance(initializer, keras.Initializer):
            # An unseeded initializer would give two kernels of one shape the same values.
            initializer = initializer.clone()
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )

    def _add_bias(self) -> None:
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(self.output_width,),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
                autocast=False,
            )

    def _project(self, x: TensorLike, kernel: keras.Variable) -> tf.Tensor:
        x, kernel = (keras.ops.cast(factor, self.compute_dtype) for factor in (x, kernel))
        return widen(keras.ops.matmul(x, kernel))

    def _finish(self, output: tf.Tensor) -> tf.Tensor:
        if self.bias is not None:
            output = tf.nn.bias_add(output, tf.cast(self.bias, output.dtype))
        return self.activation(tf.cast(output, self.compute_dtype))

    def compute_output_shape(self, x_shape: Any) -> Shape:
        return (None, self.output_width)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
            **weight_config(self, "kernel"),
            **weight_config(self, "bias"),
        }
