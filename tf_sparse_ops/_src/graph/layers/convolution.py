"""What the graph convolutions share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.dense.functions import affine, with_bias
from tf_sparse_ops._src.graph.layers.graph_layer import GraphLayer
from tf_sparse_ops._src.graph.layers.nodes import is_pair, signals_first
from tf_sparse_ops._src.graph.sparse_product import sparse_product
from tf_sparse_ops._src.kernel_layer import KernelLayer, weight_config
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.types import (
    Activation,
    Constraint,
    Initializer,
    LayerOptions,
    Regularizer,
    Shape,
)

_NO_INPUT_WIDTH = "Unlike PyG's, these layers take no width of the input: `units` comes first."


def checked_flag(name: str, value: bool) -> bool:
    if value not in (False, True):
        raise ValueError(f"`{name}` must be True or False, but is {value!r}. {_NO_INPUT_WIDTH}")
    return bool(value)


class Convolution(GraphLayer, KernelLayer):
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
        if isinstance(activation, int):
            raise ValueError(f"`activation` = {activation} is no function. {_NO_INPUT_WIDTH}")
        self.activation = keras.activations.get(activation)
        self.use_bias = checked_flag("use_bias", use_bias)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.bias_constraint = keras.constraints.get(bias_constraint)

    @property
    def output_width(self) -> int:
        return self.units

    def _add_kernel(self, name: str, shape: tuple[int, ...]) -> keras.Variable:
        initializer = self.kernel_initializer
        if self.weights and isinstance(initializer, keras.Initializer):
            # An unseeded initializer would give two kernels of one shape the same values.
            initializer = initializer.clone()
        if len(shape) == 3 and isinstance(initializer, keras.initializers.VarianceScaling):
            initializer = _for_each_matrix(initializer)
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )

    def _add_bias(self, name: str = "bias", width: int | None = None) -> keras.Variable | None:
        if not self.use_bias:
            return None
        return self.add_weight(
            name=name,
            shape=(width or self.output_width,),
            initializer=self.bias_initializer,
            regularizer=self.bias_regularizer,
            constraint=self.bias_constraint,
            autocast=False,
        )

    def _project(
        self,
        x: tf.Tensor | tf.SparseTensor,
        kernel: keras.Variable,
        bias: keras.Variable | None = None,
    ) -> tf.Tensor:
        if not isinstance(x, tf.SparseTensor):
            return self._affine([x], [kernel], bias)
        return with_bias(sparse_product(x, widen(tf.cast(kernel, self.variable_dtype))), bias)

    def _affine(
        self,
        x: Sequence[tf.Tensor],
        kernels: Sequence[keras.Variable],
        bias: keras.Variable | None,
        relu: bool = False,
    ) -> tf.Tensor:
        x, factors = ([tf.cast(m, self.compute_dtype) for m in side] for side in (x, kernels))
        return affine(x, factors, None if bias is None else widen(tf.convert_to_tensor(bias)), relu)

    def _finish(self, output: tf.Tensor) -> tf.Tensor:
        return self.activation(self._as_output(with_bias(output, self.bias)))

    def _project_and_finish(
        self, x: Sequence[tf.Tensor], kernels: Sequence[keras.Variable]
    ) -> tf.Tensor:
        """Finishes a sum of projections. With ReLU, all of that is one pass over the rows."""
        is_relu = self.activation is keras.activations.relu
        output = self._as_output(self._affine(x, kernels, self.bias, is_relu))
        return output if is_relu else self.activation(output)

    def _as_output(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(signals_first(rows), self.compute_dtype)

    def compute_output_shape(self, x_shape: Any) -> Shape:
        return (*(x_shape[1] if is_pair(x_shape) else x_shape)[:-2], None, self.output_width)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
            **weight_config(self, "kernel"),
            **weight_config(self, "bias"),
        }


def _for_each_matrix(initializer: keras.Initializer) -> Callable[..., tf.Tensor]:
    """Keras takes a first axis for a convolution's window, which multiplies both fans."""
    return lambda shape, dtype: initializer(shape, dtype=dtype) * math.sqrt(shape[0])
