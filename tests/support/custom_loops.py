"""Loops for TensorFlow's own strategies for several machines, under which `fit` does not run."""

import keras
import tensorflow as tf


class Cluster:
    def __init__(self, strategy, is_chief):
        self.strategy, self.is_chief = strategy, is_chief

    def step_of(self, model):
        loss_of, weights = keras.losses.get(model.loss), model.trainable_weights
        with self.strategy.scope():
            model.optimizer.build(weights)

        def on_replica(features, labels):
            with tf.GradientTape() as tape:
                losses = loss_of(labels[:, None], model(features, training=True))
                loss = tf.nn.compute_average_loss(losses)
            model.optimizer.apply(tape.gradient(loss, weights), weights)

        def step(stream):
            self.strategy.run(on_replica, next(stream))

        return tf.function(step, autograph=False)


class MirroredWorkers(Cluster):
    def stream(self, batches, batch_size):
        def share(context):
            data = batches(context.get_per_replica_batch_size(batch_size))
            return data.shard(context.num_input_pipelines, context.input_pipeline_id)

        return iter(self.strategy.distribute_datasets_from_function(share))

    def run(self, step, stream, count):
        for _ in range(count):
            step(stream)


class ParameterServers(Cluster):
    """With one worker."""

    def __init__(self, resolver):
        super().__init__(tf.distribute.ParameterServerStrategy(resolver), is_chief=True)
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(self.strategy)

    def stream(self, batches, batch_size):
        return iter(self._coordinator.create_per_worker_dataset(lambda: batches(batch_size)))

    def run(self, step, stream, count):
        for _ in range(count):
            self._coordinator.schedule(step, (stream,))
        self._coordinator.join()


def join():
    """With "ps" tasks it returns on the chief alone: the others serve."""
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    tasks, task = resolver.cluster_spec(), (resolver.task_type, resolver.task_id)
    if "ps" not in tasks.jobs:
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        return MirroredWorkers(strategy, is_chief=task == ("worker", 0))
    if resolver.task_type != "chief":
        tf.distribute.Server(tasks, *task).join()
    return ParameterServers(resolver)
