"""A dense layer that reads its inputs where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src.dense.functions import affine, suits_kernel, worthwhile_keys
from tf_sparse_ops._src.dense.native.keyed import keyed_affine
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable
from tf_sparse_ops._src.types import Activation, DenseOptions, Shape


@serializable
class ConcatDense(KernelLayer, keras.layers.Dense):
    """`Dense` of `Concatenate`, with their weights and results, that on a CPU copies no input.

    >>> vectors, numbers = tf.ones([2, 32]), tf.ones([2, 13])
    >>> layer = tso.layers.ConcatDense(64, "relu")
    >>> layer([vectors, numbers]).shape, layer.kernel.shape
    (TensorShape([2, 64]), TensorShape([45, 64]))

    Args:
        units: The width of the output.
        activation: As in `keras.layers.Dense`.
        use_bias: Likewise.
        **kwargs: Also `Dense`'s initializers, regularizers and constraints.

    Call arguments:
        inputs: A list of `[B, width]` tensors, or one of them.
        training: As in `keras.layers.Dense`, where only float8 uses it.

    Returns:
        `[B, units]`.
    """

    def __init__(
        self,
        units: int,
        activation: Activation = None,
        use_bias: bool = True,
        **kwargs: Unpack[DenseOptions],
    ) -> None:
        options: Any = {"units": units, "activation": activation, "use_bias": use_bias} | kwargs
        super().__init__(**options)
        self.input_spec, self.supports_masking = None, False

    def build(self, input_shape: Shape | Sequence[Shape]) -> None:
        self._widths = _widths_of(_as_shapes(input_shape))
        super().build((None, sum(self._widths)))
        self.input_spec = None  # That of `Dense` describes the concatenation.

    def call(
        self, inputs: tf.Tensor | Sequence[tf.Tensor], training: bool | None = None
    ) -> tf.Tensor:
        if self.quantization_mode:  # As when a loaded model is traced for its shapes.
            return self.quantized_call(inputs, training=training)
        parts, kernel = self._checked(inputs), tf.convert_to_tensor(self.kernel)
        is_relu = self.activation is keras.activations.relu
        bias = None if self.bias is None else tf.convert_to_tensor(self.bias)
        if keys := worthwhile_keys(parts):
            output = keyed_affine(parts, keys, kernel, bias, is_relu)
        elif suits_kernel(parts, kernels := self._split(kernel)):
            output = affine(parts, kernels, bias, is_relu)
        else:
            return super().call(keras.ops.concatenate(parts, axis=1))
        return output if is_relu else self.activation(output)

    def _split(self, kernel: tf.Tensor) -> list[tf.Tensor]:
        return list(tf.split(kernel, list(self._widths))) if len(self._widths) > 1 else [kernel]

    def quantized_call(self, inputs: tf.Tensor | Sequence[tf.Tensor], **kwargs: Any) -> tf.Tensor:
        return super().quantized_call(keras.ops.concatenate(self._checked(inputs), 1), **kwargs)

    def quantize(self, mode: str | None = None, type_check: bool = True, **kwargs: Any) -> None:
        # Keras refuses any subclass, for fear that it uses its kernel in another way.
        super().quantize(mode, type_check and type(self) is not ConcatDense, **kwargs)

    def _checked(self, inputs: tf.Tensor | Sequence[tf.Tensor]) -> list[tf.Tensor]:
        parts = list(inputs) if isinstance(inputs, Sequence) else [inputs]
        if (widths := _widths_of([tuple(each.shape) for each in parts])) != tuple(self._widths):
            raise ValueError(
                f"The layer was built for `inputs` of widths {list(self._widths)}, but they have "
                f"{list(widths)}"
            )
        return [tf.cast(each, self.compute_dtype) for each in parts]

    def compute_output_shape(self, input_shape: Shape | Sequence[Shape]) -> Shape:
        return _as_shapes(input_shape)[0][0], self.units


def _as_shapes(given: Any) -> list[Shape]:
    if isinstance(given, dict):
        raise TypeError("`inputs` must be a list, whose order is that of the kernel, but is a dict")
    is_several = all(isinstance(each, list | tuple | tf.TensorShape) for each in given)
    return list(map(tuple, given)) if is_several else [tuple(given)]


def _widths_of(shapes: Sequence[Shape]) -> tuple[int, ...]:
    if not shapes or any(len(shape) != 2 or shape[1] is None for shape in shapes):
        raise ValueError(
            f"Each of `inputs` must be [B, width], with a known width, but they are {list(shapes)}"
        )
    return tuple(shape[1] or 0 for shape in shapes)
