"""What it takes for a step of `fit` or `evaluate` to give the result of one process."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.compat.layers import all_layers_of, get_keras_mask
from tf_sparse_ops._src.compat.optimizers import OptimizerOfTables
from tf_sparse_ops._src.workers import Workers


def model_of(step: Callable[..., Any]) -> keras.Model | None:
    """The model whose `train_step` or `test_step` this is."""
    model = getattr(step, "__self__", None)
    is_step = getattr(step, "__name__", "") in ("train_step", "test_step")
    return model if is_step and isinstance(model, keras.Model) else None


def examples_in(batch: Any) -> tf.Tensor:
    x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
    first = next(each for each in keras.tree.flatten([y, x]) if each is not None)
    return (
        first.nrows(tf.int64)
        if isinstance(first, tf.RaggedTensor)
        else tf.shape(first, tf.int64)[0]
    )


def refuse_what_would_differ(model: keras.Model, *, trains: bool) -> None:
    reductions = {getattr(loss, "reduction", "mean") for loss in keras.tree.flatten(model.loss)}
    outputs = getattr(model, "outputs", None) or ()
    is_masked = any(get_keras_mask(each) is not None for each in outputs)
    if reductions - {"mean", "sum_over_batch_size"} or is_masked:
        raise ValueError(
            "Keras would combine the workers' losses wrongly, unless each is a mean over its "
            "examples. Use the default `reduction`, and give a mask of the outputs as sample "
            "weights."
        )
    if not trains:
        return
    if not isinstance(model.optimizer, OptimizerOfTables):
        raise ValueError(
            f"Keras's {type(model.optimizer).__name__} would take another step on several workers "
            "than on one. Use one of `tso.optimizers`, or put Keras's in a `Split` as its `dense`. "
            "Under `mixed_float16`, wrap that in `tso.optimizers.LossScaleOptimizer`."
        )
    for layer in all_layers_of(model):
        if (
            isinstance(layer, keras.layers.BatchNormalization)
            and layer.trainable
            and not layer.synchronized
        ):
            raise ValueError(
                f"'{layer.name}' would see one worker's part of a batch. Give it "
                "`synchronized=True`."
            )


def logs_of_all(
    strategy: tf.distribute.Strategy, workers: Workers, model: keras.Model, logs: Any
) -> Any:
    """A step computes its logs from one worker's metrics. Those of no metric are averaged."""
    variables = list(model.metrics_variables)
    own = [strategy.experimental_local_results(each.value)[0].read_value() for each in variables]
    with keras.StatelessScope(state_mapping=list(zip(variables, workers.sum(own), strict=True))):
        of_metrics = model.get_metrics_result()
    if not isinstance(logs, dict):
        return logs
    others = {name: value for name, value in logs.items() if name not in of_metrics}
    sums = workers.sum([tf.cast(each, tf.float32) for each in tf.nest.flatten(others)])
    means = tf.nest.pack_sequence_as(others, [each / workers.count for each in sums])
    return {name: of_metrics[name] if name in of_metrics else means[name] for name in logs}
