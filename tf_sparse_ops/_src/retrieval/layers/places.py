"""The places of a batch of sequences, end to end and without the padding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments, target
from tf_sparse_ops._src.compat.layers import get_keras_mask
from tf_sparse_ops._src.kernel_layer import KernelLayer, serializable
from tf_sparse_ops._src.row_sums import summed_rows
from tf_sparse_ops._src.stock.checks import with_shape
from tf_sparse_ops._src.stock.segments import numbers
from tf_sparse_ops._src.tensors import num_rows
from tf_sparse_ops._src.types import LayerOptions, Shape

Sequences: TypeAlias = tf.Tensor | tf.RaggedTensor


class Places(NamedTuple):
    values: tf.Tensor
    row_splits: tf.Tensor
    restore: Callable[[tf.Tensor], Sequences]
    """Gives `[T, units]` the layout that the sequences had, with zeros for padding."""
    pick: Callable[[str, Sequences], tf.Tensor]
    """The entries for the same places, of a `[B, L]` argument of that name."""


def places_of(name: str, x: Sequences, mask: tf.Tensor | None = None) -> Places:
    arguments.check_rank(name, x, 3)
    if not isinstance(x, tf.RaggedTensor):
        return _of_dense(x, get_keras_mask(x) if mask is None else mask)

    def pick(other_name: str, other: Sequences) -> tf.Tensor:
        if not isinstance(other, tf.RaggedTensor):
            raise TypeError(f"`{other_name}` must be ragged, like `{name}`")
        same = tf.debugging.assert_equal(
            tf.cast(other.row_splits, x.row_splits.dtype),
            x.row_splits,
            f"`{other_name}` must have the row splits of `{name}`",
        )
        with tf.control_dependencies([same]):
            return tf.identity(other.values)

    return Places(x.values, x.row_splits, x.with_values, pick)


def _of_dense(x: tf.Tensor, mask: tf.Tensor | None) -> Places:
    batch, length, width = tf.unstack(tf.shape(x, tf.int64))
    mask = tf.ones([batch, length], tf.bool) if mask is None else tf.cast(mask, tf.bool)
    mask = with_shape("mask", mask, [batch, length])
    lengths, is_real = tf.reduce_sum(tf.cast(mask, tf.int64), axis=1), tf.reshape(mask, [-1])
    if target.current().form is target.Form.XLA:
        raise ValueError(
            "XLA cannot leave the padding of sequences out. Pass `jit_compile=False`, or give "
            "them as a ragged tensor."
        )
    real = tf.where(is_real)[:, 0]
    count, in_order = num_rows(real), numbers(num_rows(real))

    def restore(values: tf.Tensor) -> tf.Tensor:
        spread = summed_rows(values, in_order, real, batch * length)
        dense = tf.reshape(spread, [batch, length, values.shape[1]])
        return tf.ensure_shape(dense, x.shape[:2].concatenate(values.shape[1:]))

    def pick(name: str, other: tf.Tensor) -> tf.Tensor:
        if isinstance(other, tf.RaggedTensor):
            raise TypeError(
                f"`{name}` must be dense, with an entry for each place of the sequences"
            )
        return tf.gather(tf.reshape(with_shape(name, other, [batch, length]), [-1]), real)

    values = summed_rows(tf.reshape(x, [batch * length, width]), real, in_order, count)
    splits = tf.concat([[0], tf.cumsum(lengths)], axis=0)
    return Places(tf.ensure_shape(values, [None, x.shape[2]]), splits, restore, pick)


class SequenceLayer(KernelLayer):
    """Takes sequences, ragged or with a mask, and gives a vector for each of their places."""

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        # Its parts cast for themselves, and an older Keras's cast drops the mask.
        super().__init__(**kwargs | {"autocast": False})
        self.supports_masking = True

    def compute_output_spec(self, x: keras.KerasTensor, *args: Any, **kwargs: Any) -> Any:
        shape = self.compute_output_shape(x.shape)
        return keras.KerasTensor(shape, self.compute_dtype, ragged=x.ragged)


@serializable
class PerPlace(SequenceLayer):
    """Applies a layer to every place of some sequences, and spends nothing on their padding.

    Keras's layers, such as `Dense`, take a ragged tensor only inside this.

    >>> x = tf.RaggedTensor.from_row_lengths(tf.ones([5, 8]), [2, 3])
    >>> tso.layers.PerPlace(keras.layers.Dense(4))(x).shape
    TensorShape([2, None, 4])

    Args:
        layer: A layer or a model from `[T, F]` to `[T, units]`.
        **kwargs: The options of every Keras layer, such as `name`.

    Call arguments:
        x: Ragged `[B, None, F]`, or dense `[B, L, F]`.
        mask: For a dense `x`, `[B, L]`: false for padding. By default the Keras mask of `x`.
        training: For `layer`.

    Returns:
        `[B, L, units]` in the layout of `x`, with zeros for padding.
    """

    def __init__(self, layer: keras.Layer, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.layer = layer

    def build(self, x_shape: Shape) -> None:
        if not self.layer.built:
            self.layer.build((None, x_shape[-1]))

    def call(
        self, x: Sequences, mask: tf.Tensor | None = None, training: bool | None = None
    ) -> Sequences:
        places = places_of("x", x, mask)
        return places.restore(self.layer(places.values, training=training))

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return (*x_shape[:2], self.layer.compute_output_shape((None, x_shape[-1]))[-1])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layer = keras.saving.deserialize_keras_object(config["layer"])
        return super().from_config(config | {"layer": layer})
