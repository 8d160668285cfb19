"""An optimizer's step under a `ShardedStrategy`, where each worker has other rows of a table."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_sparse_ops._src.arguments import unwrap
from tf_sparse_ops._src.gradients import Gradient
from tf_sparse_ops._src.row_variable import is_spread
from tf_sparse_ops._src.worker_step import current_step
from tf_sparse_ops._src.workers import Workers


@contextlib.contextmanager
def summed_first(
    grads: Sequence[Gradient | None], variables: Sequence[Any]
) -> Iterator[Sequence[Gradient | None]]:
    """Keras sums after it clips and checks for overflow, which one process would not match.

    The gradient of a spread table is a sum already. Inside, no optimizer sums again.
    """
    step = current_step()
    if step is None or step.has_summed_gradients:
        yield grads
        return
    pairs = enumerate(zip(grads, variables, strict=True))
    mirrored = {i: grad for i, (grad, own) in pairs if grad is not None and not is_spread(own)}
    for place in mirrored:
        if not step.strategy.extended.variable_created_in_scope(unwrap(variables[place])):
            raise ValueError(
                f"'{getattr(variables[place], 'path', variables[place].name)}' was made outside "
                "`strategy.scope()`, so the workers may differ in it. Build the model inside."
            )
    sums = dict(zip(mirrored, step.summed_gradients(list(mirrored.values())), strict=True))
    with step.with_gradients_summed():
        yield [sums.get(place, grad) for place, grad in enumerate(grads)]


def clipped_by_norm(
    optimizer: keras.Optimizer,
    workers: Workers,
    grads: Sequence[tf.Tensor],
    variables: Sequence[Any],
) -> list[tf.Tensor]:
    """`clipnorm` or `global_clipnorm`, with the norm of a spread table taken over all workers."""
    counts = [1.0 if is_spread(each) or workers.index == 0 else 0.0 for each in variables]
    own = tf.stack([tf.reduce_sum(tf.square(grad)) for grad in grads]) * counts
    (squares,) = workers.sum([own])
    if not optimizer.clipnorm:
        squares = tf.fill([len(grads)], tf.reduce_sum(squares))
    limit = optimizer.clipnorm or optimizer.global_clipnorm
    factors = tf.unstack(limit / tf.maximum(tf.sqrt(squares), limit))
    return [grad * factor for grad, factor in zip(grads, factors, strict=True)]


def in_scope_of(strategy: tf.distribute.Strategy) -> contextlib.AbstractContextManager[Any]:
    """So that all workers get the first one's random state, wherever the optimizer is built."""
    is_needed = getattr(strategy.extended, "workers", None) and not tf.distribute.has_strategy()
    scope: contextlib.AbstractContextManager[Any] = (
        strategy.scope() if is_needed else contextlib.nullcontext()
    )
    return scope
