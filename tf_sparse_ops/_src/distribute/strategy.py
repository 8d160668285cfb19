"""A strategy that mirrors a model's dense weights, and spreads its tables."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.compat.strategies import ExtendedOfOneReplica
from tf_sparse_ops._src.compat.variables import plain_variables
from tf_sparse_ops._src.distribute import data, keras_steps
from tf_sparse_ops._src.gradients import values_of, with_values
from tf_sparse_ops._src.worker_step import WorkerStep, summed
from tf_sparse_ops._src.workers import Workers

resolvers = tf.distribute.cluster_resolver


class ShardedStrategy(tf.distribute.MultiWorkerMirroredStrategy):
    """Trains on several machines at once, with each row of a collection's tables on one of them.

    Every worker runs the same program, and the result is that of one process on the whole batch.
    Make it before any other op, and make and compile the model in its scope.

    >>> strategy = tso.distribute.ShardedStrategy()
    >>> with strategy.scope():
    ...     ids = keras.Input([1], dtype="int64")
    ...     embed = tso.layers.EmbeddingCollection({"user": tso.Table(9, 1)}, concat=True)
    ...     model = keras.Model(ids, embed(ids))
    ...     model.compile(tso.optimizers.Adam(), "mse")
    >>> _ = model.fit(np.array([[3], [5]]), np.ones(2), verbose=0)
    >>> strategy.worker_index, strategy.num_workers
    (0, 1)

    Args:
        cluster_resolver: Says which workers there are. By default `TF_CONFIG` does, and without
            that this process is the only one.
    """

    def __init__(
        self, cluster_resolver: tf.distribute.cluster_resolver.ClusterResolver | None = None
    ) -> None:
        given = cluster_resolver or resolvers.TFConfigClusterResolver()
        if others := set(given.cluster_spec().jobs) - {"chief", "worker"}:
            raise ValueError(
                f'The cluster may have a "chief" and "worker"s, but has {sorted(others)}'
            )
        # Given the resolver itself, TensorFlow would make each GPU of a worker a replica.
        resolver = resolvers.SimpleClusterResolver(
            given.cluster_spec(),
            task_type=given.task_type,
            task_id=given.task_id,
            num_accelerators={"GPU": min(len(tf.config.get_visible_devices("GPU")), 1)},
            rpc_layer=getattr(given, "rpc_layer", None),
        )
        tf.distribute.Strategy.__init__(self, _Extended(self, resolver))

    @property
    def worker_index(self) -> int:
        """This worker's number, from 0. A chief is the first.

        >>> tso.distribute.ShardedStrategy().worker_index
        0
        """
        return int(self.extended.input_context().input_pipeline_id)

    @property
    def num_workers(self) -> int:
        """How many there are.

        >>> tso.distribute.ShardedStrategy().num_workers
        1
        """
        return int(self.extended.input_context().num_input_pipelines)

    def experimental_distribute_dataset(
        self, dataset: tf.data.Dataset, options: tf.distribute.InputOptions | None = None
    ) -> tf.data.Dataset:
        """Divides each batch among the workers. `fit` does this itself.

        >>> shares = tso.distribute.ShardedStrategy().experimental_distribute_dataset
        >>> next(iter(shares(tf.data.Dataset.range(4).batch(2)))).numpy().tolist()
        [0, 1]

        Args:
            dataset: All the data, in whole batches.
            options: Ignored.

        Returns:
            This worker's rows of each batch.
        """
        workers = self.extended.workers
        return data.shares_of(dataset, workers) if workers else dataset

    def distribute_datasets_from_function(
        self,
        dataset_fn: Callable[[tf.distribute.InputContext], tf.data.Dataset],
        options: tf.distribute.InputOptions | None = None,
    ) -> tf.data.Dataset:
        """Lets each worker read its own data, of which it may have any number of batches.

        >>> def own_files(context):
        ...     files = tf.data.Dataset.from_tensor_slices(["a.tsv", "b.tsv"])
        ...     return files.shard(context.num_input_pipelines, context.input_pipeline_id).batch(2)
        >>> len(list(tso.distribute.ShardedStrategy().distribute_datasets_from_function(own_files)))
        1

        Args:
            dataset_fn: Gives this worker's batches.
            options: Ignored.

        Returns:
            What `fit` takes. It has empty batches after those, while another worker has more.
        """
        dataset, workers = dataset_fn(self.extended.input_context()), self.extended.workers
        return data.own_batches(dataset, workers) if workers else dataset

    def reduce(
        self, reduce_op: tf.distribute.ReduceOp | str, value: tf.Tensor, axis: int | None
    ) -> tf.Tensor:
        """Sums or averages over the workers, as in every strategy.

        >>> int(tso.distribute.ShardedStrategy().reduce("SUM", tf.constant([1, 2]), axis=0))
        3

        Args:
            reduce_op: `"SUM"` or `"MEAN"`.
            value: This worker's.
            axis: An axis to reduce too, or None.

        Returns:
            The same on every worker.
        """
        # Keras asks this of the logs of a step, which are those of all workers already.
        if axis == 0 and id(value) in self.extended.logs:
            return value
        return super().reduce(reduce_op, value, axis)


class _Extended(ExtendedOfOneReplica):
    def __init__(
        self, strategy: ShardedStrategy, resolver: tf.distribute.cluster_resolver.ClusterResolver
    ) -> None:
        super().__init__(strategy, resolver, tf.distribute.experimental.CommunicationOptions())
        self.workers: Workers | None = None
        self.logs: dict[int, Any] = {}
        self._makes_state_of_a_weight = False
        context = self.input_context()
        if context.num_input_pipelines > 1:
            device = tf.DeviceSpec.from_string(self.worker_devices[0])
            host = device.replace(device_type="CPU", device_index=0).to_string()
            with tf.device(host), plain_variables():
                turn = tf.Variable(0.0, trainable=False)
            self.workers = Workers(
                context.input_pipeline_id, context.num_input_pipelines, host, turn
            )

    def new_variable(
        self, create: Callable[..., tf.Variable], options: dict[str, Any]
    ) -> tf.Variable:
        """It starts as the first worker's does."""
        with tf.init_scope():
            variable = create(**options)
            if self.workers and not self._makes_state_of_a_weight:
                own = variable.read_value()[None]
                variable.assign(self.workers.concat(own if self.workers.index == 0 else own[:0])[0])
        return variable

    @contextlib.contextmanager
    def colocate_vars_with(self, colocate_with_variable: tf.Variable) -> Iterator[None]:
        before, self._makes_state_of_a_weight = self._makes_state_of_a_weight, True
        try:
            with tf.device(colocate_with_variable.device):
                yield
        finally:
            self._makes_state_of_a_weight = before

    def update(
        self, var: Any, fn: Any, args: Any = (), kwargs: Any = None, group: bool = True
    ) -> Any:
        if isinstance(var, tf.distribute.DistributedValues):
            return super().update(var, fn, args, kwargs, group)
        result = fn(var, *args, **(kwargs or {}))
        return result if group else tf.nest.map_structure(lambda each: (each,), result)

    def run_on_this_worker(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        strategy, workers = tf.distribute.get_strategy(), self.workers
        if workers is None:
            with _OnlyWorker(strategy, 0):
                return function(*args, **kwargs)
        step = getattr(function, "__wrapped__", function)
        model = keras_steps.model_of(step)
        if model is not None:
            keras_steps.refuse_what_would_differ(model, trains=step.__name__ == "train_step")
            args = [data.of_unknown_size(args[0])]
        examples = None if model is None else keras_steps.examples_in(args[0])
        with WorkerStep(strategy, workers, examples):
            result = function(*args, **kwargs)
        if model is not None:
            result = keras_steps.logs_of_all(strategy, workers, model, result)
            self.logs = {id(each): each for each in tf.nest.flatten(result)}
        return result

    def reduced(self, reduce_op: tf.distribute.ReduceOp, values: Sequence[Any]) -> list[Any]:
        own = list(map(self._own, values))
        if self.workers is None:
            return own
        divisor = self.workers.count if reduce_op == tf.distribute.ReduceOp.MEAN else None
        sums = (
            with_values(total, tf.cast(values_of(total), given.dtype))
            for total, given in zip(summed(self.workers, own), own, strict=True)
        )
        return [with_values(each, values_of(each) / divisor) if divisor else each for each in sums]

    def gathered(self, value: Any, axis: int) -> tf.Tensor:
        own = self._own(value)
        return own if self.workers is None else self.workers.concat(own, axis)

    @staticmethod
    def _own(value: Any) -> Any:
        if isinstance(value, tf.distribute.DistributedValues):
            (value,) = value.values
        return value if isinstance(value, tf.IndexedSlices) else tf.convert_to_tensor(value)


class _OnlyWorker(tf.distribute.ReplicaContext):
    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        return value
