"""One worker's part in a call of `ShardedStrategy.run`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradient, values_of, with_values
from tf_sparse_ops._src.tensors import widen
from tf_sparse_ops._src.workers import Workers


class WorkerStep(tf.distribute.ReplicaContext):
    """Keras gives each worker's mean loss the same weight, which is wrong where shares differ.

    So in one of its steps, a gradient is weighed by the worker's `examples` as it leaves.
    """

    def __init__(
        self, strategy: tf.distribute.Strategy, workers: Workers, examples: tf.Tensor | None
    ) -> None:
        super().__init__(strategy, workers.index)
        self.workers, self.examples = workers, examples
        self.has_summed_gradients = False

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        if self.has_summed_gradients:  # One of Keras's optimizers asks again, inside a `Split`.
            return value
        given = tf.nest.flatten(value)
        if any(isinstance(each, tf.IndexedSlices) for each in given):
            sums = summed(self.workers, given)
        else:
            sums = self._differentiable_sum([tf.convert_to_tensor(each) for each in given])
        if str(getattr(reduce_op, "value", reduce_op)).upper() == "MEAN":
            sums = [with_values(each, values_of(each) / self.workers.count) for each in sums]
        return tf.nest.pack_sequence_as(value, list(map(_in_type_of, sums, given)))

    def _differentiable_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        def backward(*grads: tf.Tensor) -> list[tf.Tensor]:
            dense = [tf.convert_to_tensor(grad) for grad in grads]
            if self.examples is None:
                return list(map(_in_type_of, self.workers.sum(dense), dense))
            sums = self.workers.sum([weighed(grad, self.examples) for grad in dense])
            unweighed = (tf.math.divide_no_nan(s, tf.cast(self.examples, s.dtype)) for s in sums)
            return list(map(_in_type_of, unweighed, dense))

        @tf.custom_gradient
        def forward(*given: tf.Tensor) -> Any:
            return list(map(_in_type_of, self.workers.sum(given), given)), backward

        return list(tf.nest.flatten(forward(*tensors)))

    def summed_gradients(self, grads: Sequence[Gradient]) -> list[Gradient]:
        """Of weights that every worker has."""
        if self.examples is None:
            return summed(self.workers, grads)
        own = [with_values(grad, weighed(values_of(grad), self.examples)) for grad in grads]
        *sums, total = summed(self.workers, [*own, tf.cast(self.examples, tf.float32)])
        factor = tf.math.divide_no_nan(
            tf.cast(self.workers.count, tf.float64), tf.cast(total, tf.float64)
        )
        return [with_values(each, weighed(values_of(each), factor)) for each in sums]

    @contextlib.contextmanager
    def with_gradients_summed(self) -> Iterator[None]:
        self.has_summed_gradients = True
        try:
            yield
        finally:
            self.has_summed_gradients = False


def current_step() -> WorkerStep | None:
    context = tf.distribute.get_replica_context()
    return context if isinstance(context, WorkerStep) else None


def weighed(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    wide = widen(tf.convert_to_tensor(values))
    return tf.math.multiply_no_nan(wide, tf.cast(weight, wide.dtype))


def summed(workers: Workers, values: Sequence[Gradient]) -> list[Gradient]:
    """Sparse values come back with the rows of all workers."""
    sparse = [each for each in values if isinstance(each, tf.IndexedSlices)]
    sums = iter(workers.sum([each for each in values if not isinstance(each, tf.IndexedSlices)]))
    parts = [part for each in sparse for part in (each.values, each.indices)]
    gathered = iter(workers.gather(parts)[0] if parts else ())
    return [
        tf.IndexedSlices(next(gathered), next(gathered), each.dense_shape)
        if isinstance(each, tf.IndexedSlices)
        else next(sums)
        for each in values
    ]


def _in_type_of(value: Gradient, given: Any) -> Gradient:
    return with_values(value, tf.cast(values_of(value), getattr(given, "dtype", value.dtype)))
