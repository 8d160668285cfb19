"""What the attention layers share: heads, dropout, and the call of the fused op."""

from __future__ import annotations

from typing import Any, TypeAlias, Unpack

import keras
import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.graph.attention import attend_along
from tf_sparse_ops._src.graph.layers.convolution import (
    Convolution,
    checked_flag,
)
from tf_sparse_ops._src.graph.layers.nodes import Nodes, signals_first
from tf_sparse_ops._src.graph.specs import Attention
from tf_sparse_ops._src.kernel_layer import SeededLayer
from tf_sparse_ops._src.tensors import as_shape, num_rows
from tf_sparse_ops._src.types import Activation, DenseOptions, Shape, TensorLike

Attended: TypeAlias = tf.Tensor | tuple[tf.Tensor, tf.Tensor]
"""The output, or that and the attention weights."""


class AttentionConvolution(Convolution, SeededLayer):
    """A subclass gives `_attend` each tensor with the heads side by side in its last axis."""

    def __init__(
        self,
        units: int,
        heads: int,
        concat: bool,
        dropout: float,
        activation: Activation,
        use_bias: bool,
        seed: int | None,
        **kwargs: Unpack[DenseOptions],
    ) -> None:
        super().__init__(units, activation, use_bias, **kwargs)
        if not 0 <= dropout < 1:
            raise ValueError(f"`dropout` = {dropout} is not in [0, 1)")
        self.heads = arguments.integer("heads", heads, 1)
        self.concat, self.dropout, self.seed = checked_flag("concat", concat), dropout, seed
        if dropout:
            self.seed_generator = keras.random.SeedGenerator(seed)

    @property
    def output_width(self) -> int:
        return self.heads * self.units if self.concat else self.units

    def _add_projection(
        self, name: str, width: int
    ) -> tuple[keras.Variable, keras.Variable | None]:
        kernel = self._add_kernel(f"{name}_kernel", (width, self.heads * self.units))
        return kernel, self._add_bias(f"{name}_bias", self.heads * self.units)

    def _add_edge_kernel(self, shape: Shape | None) -> keras.Variable | None:
        if shape is None:
            return None
        if len(shape) != 2 or shape[1] is None:
            raise ValueError(
                f"`edge_features` must have shape [E, F] with F known, but has {shape}"
            )
        return self._add_kernel("edge_kernel", (shape[1], self.heads * self.units))

    def _edge_rows(self, nodes: Nodes, edge_features: TensorLike | None) -> tf.Tensor | None:
        if edge_features is None:
            if self.edge_kernel is not None:
                self._refuse(
                    f"'{self.name}' was built with `edge_features`, but is called without. For "
                    "edges that have none, pass zeros."
                )
            return None
        if self.edge_kernel is None:
            raise ValueError(
                f"'{self.name}' was built without `edge_features`, so it has no weights for them"
            )
        return nodes.edge_rows("edge_features", edge_features, self.edge_kernel.shape[0])

    def _attend(
        self,
        nodes: Nodes,
        given: Attention,
        self_loops: bool,
        training: bool | None,
        return_attention: bool,
        root: tf.Tensor | None = None,
    ) -> Attended:
        """Several signals on one graph become further heads. `root` is added to the result."""
        signals = [tf.shape(given.value)[1]] if given.value.shape.rank == 3 else []
        count = signals[0] if signals else 1

        def in_heads(rows: tf.Tensor) -> tf.Tensor:
            width = rows.shape[-1] // self.heads
            if signals and rows.shape.rank == 2:
                rows = tf.tile(rows, [1, count])
            return tf.reshape(rows, [tf.shape(rows)[0], count * self.heads, width])

        inputs = Attention(*(None if rows is None else in_heads(rows) for rows in given))
        edges = num_rows(nodes.edges.dst_index)
        if inputs.attention is not None:
            inputs = inputs._replace(attention=inputs.attention[0])
        if training and self.dropout:
            # The added loops come last, and draw for themselves.
            ones = (
                tf.ones(as_shape(rows, count * self.heads), given.value.dtype)
                for rows in [edges, nodes.num_dst][: 1 + self_loops]
            )
            keep = [
                keras.random.dropout(each, self.dropout, seed=self.seed_generator) for each in ones
            ]
            inputs = inputs._replace(keep=tf.concat(keep, axis=0))
        output, shares = attend_along(nodes.edges, inputs, self_loops, bool(return_attention))

        leading = [tf.shape(output)[0], *signals]
        if self.concat:
            output = tf.reshape(output, [*leading, self.output_width])
        else:
            output = tf.reduce_mean(tf.reshape(output, [*leading, self.heads, self.units]), axis=-2)
        output = self._finish(output if root is None else output + root)
        if not return_attention:
            return output
        shares = tf.reshape(shares[: as_shape(edges)[0]], as_shape(edges, *signals, self.heads))
        return output, tf.cast(signals_first(shares), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("heads", "concat", "dropout", "seed")}
        return super().get_config() | own
