"""A `tf.distribute` strategy does its work in private methods of its `extended` object."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.names import find, require_members, require_set_by

_MODULE = "tensorflow.python.distribute.collective_all_reduce_strategy"
_CollectiveExtended = find(f"{_MODULE}:CollectiveAllReduceExtended")
require_members(
    f"{_MODULE}:CollectiveAllReduceExtended",
    "_batch_reduce_to",
    "_call_for_each_replica",
    "_create_variable",
    "_gather_to_implementation",
    "_get_variable_creator_initial_value",
    "_make_input_context",
    "_reduce_to",
    "_use_merge_call",
)
require_members("tensorflow:train.Checkpoint", "_write")
require_set_by("keras:Model.fit", "_initial_epoch")


class ExtendedOfOneReplica(_CollectiveExtended):  # type: ignore[misc, valid-type]
    """Starts TensorFlow's cluster runtime, and has our names for what a strategy does in it."""

    def input_context(self) -> tf.distribute.InputContext:
        return self._make_input_context()

    def new_variable(
        self, create: Callable[..., tf.Variable], options: dict[str, Any]
    ) -> tf.Variable:
        raise NotImplementedError

    def run_on_this_worker(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def reduced(self, reduce_op: tf.distribute.ReduceOp, values: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def gathered(self, value: Any, axis: int) -> tf.Tensor:
        raise NotImplementedError

    def _create_variable(self, next_creator: Any, **options: Any) -> tf.Variable:
        """A variable that adds up what the replicas write stays one of TensorFlow's own."""
        adding = tf.VariableAggregation.SUM, tf.VariableAggregation.MEAN
        if options.get("aggregation") in adding and self.workers:
            return super()._create_variable(next_creator, **options)
        return self.new_variable(next_creator, options)

    def _get_variable_creator_initial_value(self, *_: Any, **options: Any) -> Any:
        return options["initial_value"]

    def _call_for_each_replica(self, function: Any, args: Sequence[Any], kwargs: Any) -> Any:
        return self.run_on_this_worker(function, args or (), kwargs or {})

    def _reduce_to(self, reduce_op: Any, value: Any, *_: Any, **__: Any) -> Any:
        return self.reduced(reduce_op, [value])[0]

    def _batch_reduce_to(self, reduce_op: Any, pairs: Sequence[Any], *_: Any) -> Any:
        return self.reduced(reduce_op, [value for value, _ in pairs])

    def _gather_to_implementation(self, value: Any, _: Any, axis: int, *__: Any) -> Any:
        return self.gathered(value, axis)

    def _use_merge_call(self) -> bool:
        return False


def start_fit_at(model: keras.Model, epoch: int | None) -> None:
    """As Keras's own `BackupAndRestore` does."""
    model._initial_epoch = epoch


class CheckpointWithOwnWriting(tf.train.Checkpoint):
    """A `CheckpointManager` goes past `write` and `save`."""

    def write_files(self, prefix: str, options: Any) -> Any:
        return super()._write(prefix, options)

    def _write(self, file_prefix: Any, options: Any = None) -> Any:
        return self.write_files(file_prefix, options)
