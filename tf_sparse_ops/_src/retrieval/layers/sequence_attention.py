"""Self-attention within sequences as a layer."""

from __future__ import annotations

from typing import Any, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.kernel_layer import serializable, weight_config
from tf_sparse_ops._src.retrieval.functions import ACTIVATIONS, sequence_attention
from tf_sparse_ops._src.retrieval.layers.places import SequenceLayer, Sequences, places_of
from tf_sparse_ops._src.types import DenseOptions, Shape

_OF_PROJECTIONS = [
    f"{weight}_{option}"
    for weight in ("kernel", "bias")
    for option in ("initializer", "regularizer", "constraint")
]


@serializable
class SequenceAttention(SequenceLayer):
    """Self-attention that spends nothing on padding.

    It has the weights of `keras.layers.MultiHeadAttention`, in the same order, and its results.

    >>> x = tf.RaggedTensor.from_row_lengths(tf.ones([5, 8]), [2, 3])
    >>> tso.layers.SequenceAttention(num_heads=2, key_dim=4)(x).shape
    TensorShape([2, None, 8])

    Args:
        num_heads: The number of heads.
        key_dim: The width of a head's queries and keys.
        causal: Whether a place sees only itself and those before it.
        value_dim: The width of a head's values. By default `key_dim`.
        use_bias: Whether the four projections have a bias.
        activation: `"softmax"` or `"silu"`, as in `tso.sequence_attention`.
        **kwargs: The options of every Keras layer, and those of `Dense` for its kernel and bias.

    Call arguments:
        x: Ragged `[B, None, F]`, or dense `[B, L, F]`.
        mask: For a dense `x`, `[B, L]`: false for padding. By default the Keras mask of `x`.

    Returns:
        The shape and layout of `x`, with zeros for padding.
    """

    config_names = ("num_heads", "key_dim", "causal", "value_dim", "use_bias", "activation")

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        causal: bool = True,
        *,
        value_dim: int | None = None,
        use_bias: bool = True,
        activation: str = "softmax",
        **kwargs: Unpack[DenseOptions],
    ) -> None:
        options: dict[str, Any] = dict(kwargs)
        given = {name: options.pop(name) for name in _OF_PROJECTIONS if name in options}
        super().__init__(**options)
        self.num_heads = arguments.integer("num_heads", num_heads, 1)
        self.key_dim = arguments.integer("key_dim", key_dim, 1)
        self.value_dim = arguments.integer(
            "value_dim", key_dim if value_dim is None else value_dim, 1
        )
        self.causal, self.use_bias = bool(causal), bool(use_bias)
        self.activation = arguments.choice("activation", activation, ACTIVATIONS)
        parsed = keras.layers.Dense(1, **given)
        for name in _OF_PROJECTIONS:
            setattr(self, name, getattr(parsed, name))

    def _weight_options(self) -> dict[str, Any]:
        return weight_config(self, "kernel") | weight_config(self, "bias")

    def build(self, x_shape: Shape) -> None:
        if len(x_shape) != 3 or x_shape[2] is None:
            raise ValueError(f"`x` must be [B, L, F] with a known F, but has shape {x_shape}")
        rows, keys = (x_shape[2],), (self.num_heads, self.key_dim)
        values = (self.num_heads, self.value_dim)
        self.to_query = self._projection("query", "tf,fhc->thc", rows, keys)
        self.to_key = self._projection("key", "tf,fhc->thc", rows, keys, stream=1)
        self.to_value = self._projection("value", "tf,fhc->thc", rows, values, stream=2)
        self.to_output = self._projection("output", "thc,hcf->tf", values, rows, stream=3)

    def _projection(
        self, name: str, equation: str, given: Shape, made: Shape, stream: int = 0
    ) -> keras.Layer:
        layer = keras.layers.EinsumDense(
            equation,
            made,
            bias_axes=equation.split("->t")[1] if self.use_bias else None,
            dtype=self.dtype_policy,
            name=name,
            **self._weight_options(),
        )
        # With one seed, the queries and the keys would start out equal.
        if isinstance(getattr(layer.kernel_initializer, "seed", None), int):
            layer.kernel_initializer.seed += stream
        layer.build((None, *given))
        return layer

    def call(self, x: Sequences, mask: tf.Tensor | None = None) -> Sequences:
        rows, row_splits, restore, _ = places_of("x", x, mask)
        mixed = sequence_attention(
            self.to_query(rows),
            self.to_key(rows),
            self.to_value(rows),
            row_splits,
            causal=self.causal,
            activation=self.activation,
        )
        return restore(self.to_output(mixed))

    def compute_output_shape(self, x_shape: Shape) -> Shape:
        return x_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._weight_options()
