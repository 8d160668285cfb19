"""Trains a Keras model on the machines that `TF_CONFIG` names, resuming from a checkpoint.

Keras's `fit` runs under neither of TensorFlow's strategies for several machines.
"""

import abc
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import tensorflow as tf
from absl import logging

Stream: TypeAlias = tf.distribute.DistributedIterator
Batches = Callable[[int], tf.data.Dataset]
"""From a batch size to an endless stream of full batches, which is the same on every machine."""


class Cluster(abc.ABC):
    def __init__(self, strategy: tf.distribute.Strategy, *, is_chief: bool, num_shards: int):
        self.strategy, self.is_chief, self.num_shards = strategy, is_chief, num_shards

    @abc.abstractmethod
    def stream(self, batches: Batches, batch_size: int, steps_done: int) -> Stream:
        """Gives each worker its share of the batches that are still to come."""

    @abc.abstractmethod
    def run(self, step: Callable[..., None], stream: Stream, count: int) -> None:
        """Takes `count` steps, and returns when they are done."""

    def step_of(self, model: keras.Model) -> Callable[..., None]:
        loss_of, weights = keras.losses.get(model.loss), model.trainable_weights
        with self.strategy.scope():
            model.optimizer.build(weights)

        def on_replica(features: Any, labels: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                losses = loss_of(labels[:, None], model(features, training=True))
                loss = tf.nn.compute_average_loss(losses)
            model.optimizer.apply(tape.gradient(loss, weights), weights)

        def step(stream: Stream) -> None:
            self.strategy.run(on_replica, next(stream))

        traced: Callable[..., None] = tf.function(step, autograph=False)
        return traced

    def train(
        self,
        model: keras.Model,
        batches: Batches,
        *,
        batch_size: int,
        steps: int,
        folder: str,
        save_every: int,
    ) -> None:
        """Goes on from the last checkpoint in `folder`, until `steps` have been taken in all."""
        step, done = self.step_of(model), tf.Variable(0, dtype=tf.int64)
        # The model itself would bring its metrics, which one worker cannot read alone.
        state = [variable.value for variable in model.variables + model.optimizer.variables]
        checkpoint = tf.train.Checkpoint(state=state, steps=done)
        manager = tf.train.CheckpointManager(checkpoint, folder, max_to_keep=2)
        if manager.latest_checkpoint:
            checkpoint.restore(manager.latest_checkpoint).assert_consumed()
            logging.info("Resuming after step %d", done.numpy())

        start = int(done.numpy())
        stream = self.stream(batches, batch_size, start)
        for first in range(start, steps, save_every):
            last = min(first + save_every, steps)
            self.run(step, stream, last - first)
            done.assign(last)
            if self.is_chief:
                manager.save(last)
                logging.info("Saved step %d of %d", last, steps)


class MirroredWorkers(Cluster):
    """Every worker holds the whole model, and all take each step together."""

    def stream(self, batches: Batches, batch_size: int, steps_done: int) -> Stream:
        def share(context: tf.distribute.InputContext) -> tf.data.Dataset:
            data = batches(context.get_per_replica_batch_size(batch_size))
            data = data.skip(steps_done * context.num_replicas_in_sync)
            return data.shard(context.num_input_pipelines, context.input_pipeline_id)

        return iter(self.strategy.distribute_datasets_from_function(share))

    def run(self, step: Callable[..., None], stream: Stream, count: int) -> None:
        for _ in range(count):
            step(stream)


class ParameterServers(Cluster):
    """Each server holds a shard of every table, and each worker takes steps of its own."""

    def __init__(self, resolver: tf.distribute.cluster_resolver.ClusterResolver) -> None:
        strategy, tasks = tf.distribute.ParameterServerStrategy(resolver), resolver.cluster_spec()
        super().__init__(strategy, is_chief=True, num_shards=tasks.num_tasks("ps"))
        self._num_workers = tasks.num_tasks("worker")
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)

    def stream(self, batches: Batches, batch_size: int, steps_done: int) -> Stream:
        def share() -> tf.data.Dataset:
            worker = tf.distribute.coordinator.experimental_get_current_worker_index()
            return batches(batch_size).skip(steps_done).shard(self._num_workers, worker)

        return iter(self._coordinator.create_per_worker_dataset(share))

    def run(self, step: Callable[..., None], stream: Stream, count: int) -> None:
        for _ in range(count):
            self._coordinator.schedule(step, (stream,))
        self._coordinator.join()


def join() -> Cluster:
    """Call this before any op. With "ps" tasks it returns on the chief alone: the others serve."""
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        tasks, task = resolver.cluster_spec(), (resolver.task_type, resolver.task_id)
        tasks.task_address(*task)
    except (TypeError, ValueError) as error:
        sys.exit(f'TF_CONFIG must be JSON with a "cluster" and a "task" in it: {error}')
    if "ps" not in tasks.jobs:
        chief = "chief" if "chief" in tasks.jobs else "worker", 0
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        return MirroredWorkers(strategy, is_chief=task == chief, num_shards=1)
    if not {"chief", "worker"} <= set(tasks.jobs):
        sys.exit('TF_CONFIG has "ps" tasks, so it needs a "chief" and a "worker" too')
    if resolver.task_type != "chief":
        tf.distribute.Server(tasks, *task).join()
    return ParameterServers(resolver)
