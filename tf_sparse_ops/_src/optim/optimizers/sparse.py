"""Carries sparse gradients through Keras's optimizer options, several of which make them dense."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import tensorflow as tf

from tf_sparse_ops._src import arguments
from tf_sparse_ops._src.compat import StagedOptimizer, is_traced_for_xla
from tf_sparse_ops._src.dispatch import choose
from tf_sparse_ops._src.gradients import Gradient, values_of, with_values
from tf_sparse_ops._src.graph.send_recv import send_u_recv
from tf_sparse_ops._src.replicas import summed_over_replicas
from tf_sparse_ops._src.spare_rows import without_spare_rows
from tf_sparse_ops._src.stock.segments import first_equal, numbers
from tf_sparse_ops._src.tensors import num_rows


def _with_repeats_summed(grad: Gradient) -> Gradient:
    """The portable form keeps its length: a row's first entry has the sum, and the others 0."""
    if not isinstance(grad, tf.IndexedSlices):
        return grad
    rows, row_of = choose(tf.unique, lambda rows: (rows, first_equal(rows)))(grad.indices)
    entries = numbers(num_rows(grad.values))
    sums = send_u_recv(grad.values, entries, row_of, out_size=num_rows(rows))
    return tf.IndexedSlices(sums, rows, grad.dense_shape)


class _DivisibleSlices(tf.IndexedSlices):
    """Keras undoes `loss_scale_factor` with `/`, which `tf.IndexedSlices` lacks."""

    def __truediv__(self, divisor: float) -> Self:
        return type(self)(self.values / divisor, self.indices, self.dense_shape)


class SparseOptimizer(StagedOptimizer):
    """An optimizer whose `update_step` gets sparse gradients as `tf.IndexedSlices`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._strategy = tf.distribute.get_strategy()
        # Frozen, so that neither Keras nor TensorFlow tracks them as state to save.
        self._tables: frozenset[int] = frozenset()
        self._warned_of: frozenset[str] = frozenset()

    def apply(
        self, grads: Sequence[Gradient | None], trainable_variables: Sequence[Any] | None = None
    ) -> None:
        if self.loss_scale_factor is not None:
            grads = [
                _DivisibleSlices(grad.values, grad.indices, grad.dense_shape)
                if isinstance(grad, tf.IndexedSlices)
                else grad
                for grad in grads
            ]
        super().apply(grads, trainable_variables)

    def _received(self, grad: Gradient, variable: Any) -> Gradient:
        """A table's gradient as rows, even if it came dense. Then only the name tells a table."""
        came_dense = not isinstance(grad, tf.IndexedSlices)
        if came_dense and variable.name != "embeddings":
            return grad
        self._warn_of_whole_table_work(variable, came_dense)
        if came_dense and _is_regularized(variable):
            return grad
        rows = _nonzero_rows(grad) if came_dense else grad
        arguments.check_gradient_rows(rows.values, rows.indices, variable)
        self._tables |= {self._index_of(variable)}
        return rows

    def _warn_of_whole_table_work(self, table: Any, came_dense: bool) -> None:
        regularized = _is_regularized(table)
        decays = self._decays(table)
        on_output = "`activity_regularizer` on the layer"
        one_lookup = "to read it only by lookups, outside any loop or `TimeDistributed`"
        for in_use, option, cheaper in (
            (came_dense and not regularized, "A dense gradient", one_lookup),
            (regularized, "A weight regularizer", on_output),
            (table.constraint is not None, "A weight constraint", on_output),
            (decays, "`weight_decay`", f"`exclude_from_weight_decay`, with {on_output}"),
            (self.use_ema, "`use_ema`", "EMA for the dense layers alone, in a `MultiOptimizer`"),
            (self.gradient_accumulation_steps, "`gradient_accumulation_steps`", "a larger batch"),
        ):
            if in_use and option not in self._warned_of:
                self._warned_of |= {option}
                name = getattr(table, "path", table.name)
                warnings.warn(
                    f"{option} touches the whole table '{name}' at every step. "
                    f"A cheaper choice is {cheaper}.",
                    stacklevel=2,
                )

    def _clipped(self, grads: Sequence[Gradient]) -> Sequence[Gradient]:
        if not (self.clipnorm or self.global_clipnorm or self.clipvalue):
            return grads
        grads = [_with_repeats_summed(without_spare_rows(grad)) for grad in grads]
        given = [values_of(grad) for grad in grads]
        # A global norm needs one type, and a half-precision table sits among float32 layers.
        common = tf.float64 if any(values.dtype == tf.float64 for values in given) else tf.float32
        clipped = self._clipped_by_keras([tf.cast(values, common) for values in given])
        return [
            with_values(grad, tf.cast(values, grad.dtype))
            for grad, values in zip(grads, clipped, strict=True)
        ]

    def _accumulated(self, grad: Gradient, variable: Any) -> Gradient:
        """The accumulator is dense, and a dense step would change rows never looked up."""
        return _nonzero_rows(grad) if self._index_of(variable) in self._tables else grad

    def _summed_over_replicas(self, grads: Sequence[Gradient]) -> list[Gradient]:
        return summed_over_replicas(grads)


def _is_regularized(variable: Any) -> bool:
    return getattr(variable, "regularizer", None) is not None


def _nonzero_rows(grad: Gradient) -> tf.IndexedSlices:
    dense = tf.convert_to_tensor(grad)
    shape = tf.shape(dense, tf.int64)
    nonzero = tf.reduce_any(tf.not_equal(dense, 0), axis=tf.range(1, tf.rank(dense)))
    if is_traced_for_xla():  # It needs a fixed length, and writes nothing for a bad index.
        return tf.IndexedSlices(dense, tf.where(nonzero, tf.range(shape[0]), -1), shape)
    rows = tf.where(nonzero)[:, 0]
    return tf.IndexedSlices(tf.gather(dense, rows), rows, shape)
