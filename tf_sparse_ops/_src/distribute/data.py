"""Gives each worker its share of each step, until no worker has any data left."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.workers import Workers

_UNEVEN = (
    "The tensors of a batch differ in their number of rows, so it cannot be divided. Give each "
    "worker its own batches, with `strategy.distribute_datasets_from_function`."
)


def shares_of(dataset: tf.data.Dataset, workers: Workers) -> tf.data.Dataset:
    """Each worker reads all batches, and keeps its rows of each."""
    if _is_distributed(dataset):
        return dataset
    for spec in _leaves(dataset.element_spec):
        if spec.shape.rank == 0:
            raise ValueError("The data set must be batched, but one of its tensors is a scalar")
    workers = workers.for_input_pipelines()

    def share(step: tf.Tensor, batch: Any) -> tuple[tf.Tensor, Any]:
        own = tf.stack([tf.cast(step >= 0, tf.int64), _fingerprint(batch)])
        has_data, prints = tf.unstack(workers.stacked(own), 2, axis=1)
        # As when they shuffle with different seeds.
        differ = tf.reduce_any(prints != prints[0])
        batch = tf.cond(differ, lambda: _of_worker(0, batch, workers), lambda: batch)
        with tf.control_dependencies([tf.debugging.Assert(_is_divisible(batch), [_UNEVEN])]):
            return has_data[0] > 0, _share_of(batch, workers.index, workers.count)

    shares = _in_step(dataset, share, workers)
    if (length := dataset.cardinality()) != tf.data.UNKNOWN_CARDINALITY:
        shares = shares.apply(tf.data.experimental.assert_cardinality(length))
    return _marked(shares, workers)


def own_batches(dataset: tf.data.Dataset, workers: Workers) -> tf.data.Dataset:
    """A worker that has run out gets empty batches."""
    workers = workers.for_input_pipelines()

    def agree(step: tf.Tensor, batch: Any) -> tuple[tf.Tensor, Any]:
        steps = workers.stacked(step)
        is_first_and_uneven = tf.reduce_any(steps == 0) & tf.reduce_any(steps < 0)
        lent = tf.cond(
            is_first_and_uneven, lambda: _lent(batch, steps == 0, workers), lambda: batch
        )
        return tf.reduce_any(steps >= 0), lent

    return _marked(_in_step(dataset, agree, workers), workers)


def _lent(batch: Any, has_data: tf.Tensor, workers: Workers) -> Any:
    """Keras builds its loss on the first batch, and fails on an empty one.

    So a worker with no data shares that of the nearest worker before it, which keeps the order.
    """
    numbers, lenders = tf.range(workers.count, dtype=tf.int64), tf.where(has_data)[:, 0]
    lender_of = tf.gather(lenders, tf.maximum(tf.searchsorted(lenders, numbers, "right") - 1, 0))
    whole = _of_worker(lender := lender_of[workers.index], batch, workers)
    shares = tf.cast(lender_of == lender, tf.int64)
    place, count = tf.reduce_sum(shares[: workers.index]), tf.reduce_sum(shares)
    return tf.cond(_is_divisible(whole), lambda: _share_of(whole, place, count), lambda: batch)


def of_unknown_size(batch: Any) -> Any:
    """Workers whose shares differ must trace the same collectives.

    With a known size, `ones_like` is a constant, and a sum of it has no gradient to send.
    """

    def forget(value: Any) -> Any:
        if isinstance(value, tf.RaggedTensor):
            return tf.RaggedTensor.from_row_splits(
                value.values, forget(value.row_splits), validate=False
            )
        if isinstance(value, tf.SparseTensor):
            shape = tf.raw_ops.PlaceholderWithDefault(input=value.dense_shape, shape=[None])
            unknown = tf.SparseTensor(value.indices, value.values, shape)
            unknown.set_shape([None, *value.shape[1:]])
            return unknown
        if not isinstance(value, tf.Tensor) or not value.shape.rank:
            return value
        return tf.raw_ops.PlaceholderWithDefault(input=value, shape=[None, *value.shape[1:]])

    return batch if tf.executing_eagerly() else tf.nest.map_structure(forget, batch)


def _in_step(
    dataset: tf.data.Dataset,
    agree: Callable[[tf.Tensor, Any], tuple[tf.Tensor, Any]],
    workers: Workers,
) -> tf.data.Dataset:
    """`agree` gets each batch with its number, or -1. It says whether to step, and on what."""
    empty = tf.nest.map_structure(_empty, dataset.element_spec)
    after_the_end = tf.data.Dataset.from_tensors((tf.constant(-1, tf.int64), empty)).repeat()
    stream = dataset.enumerate().prefetch(1).concatenate(after_the_end)
    with tf.device(workers.host):
        agreed = stream.map(tf.autograph.experimental.do_not_convert(agree))
    return agreed.take_while(lambda goes_on, _: goes_on).map(lambda _, batch: batch)


def _marked(dataset: tf.data.Dataset, workers: Workers) -> tf.data.Dataset:
    """No collective may run ahead of its step, or one worker could stop in the middle of it."""
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_distribute.num_devices = workers.count
    marked = dataset.with_options(options)
    marked.is_last_stage = True
    return marked


def _is_distributed(dataset: tf.data.Dataset) -> bool:
    if dataset.options().experimental_distribute.num_devices is None:
        return False
    if not hasattr(dataset, "is_last_stage"):
        raise ValueError(
            "A distributed data set cannot be changed any further, as `class_weight` would. Do "
            "that to the data set before it is distributed, and give it sample weights."
        )
    return True


def _leaves(batch: Any) -> list[Any]:
    kinds = tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec
    return [
        each for each in tf.nest.flatten(batch) if isinstance(each, kinds) or tf.is_tensor(each)
    ]


def _empty(spec: tf.TypeSpec) -> Any:
    if not _leaves(spec):
        return None
    shape = [0, *(size or 0 for size in spec.shape[1:])]
    if isinstance(spec, tf.SparseTensorSpec):
        return tf.SparseTensor(
            tf.zeros([0, len(shape)], tf.int64), tf.zeros([0], spec.dtype), shape
        )
    if isinstance(spec, tf.TensorSpec):
        return tf.zeros(shape, spec.dtype)
    values = tf.zeros([0, *shape[spec.ragged_rank + 1 :]], spec.dtype)
    splits = [tf.zeros([1], spec.row_splits_dtype)] * spec.ragged_rank
    return tf.RaggedTensor.from_nested_row_splits(values, splits) if splits else values


def _tensors(batch: Any) -> list[tf.Tensor]:
    return list(tf.nest.flatten(_leaves(batch), expand_composites=True))


def _fingerprint(batch: Any) -> tf.Tensor:
    prints = [tf.fingerprint(tf.reshape(each, [1, tf.size(each)])) for each in _tensors(batch)]
    return tf.bitcast(tf.fingerprint(tf.concat(prints, axis=1))[0], tf.int64)


def _of_worker(index: int | tf.Tensor, batch: Any, workers: Workers) -> Any:
    """A worker whose batch is wanted must ask for it too."""
    tensors = _tensors(batch)
    texts = tf.stack([tf.io.serialize_tensor(each) for each in tensors])
    texts = tf.where(tf.equal(index, workers.index), texts, "")
    texts = workers.concat(texts[None])[index]
    parsed = (
        tf.ensure_shape(tf.io.parse_tensor(texts[place], each.dtype), each.shape)
        for place, each in enumerate(tensors)
    )
    return tf.nest.map_structure(
        lambda each: None if each is None else next(parsed), batch, expand_composites=True
    )


def _num_rows(value: Any) -> tf.Tensor:
    if isinstance(value, tf.RaggedTensor):
        return tf.cast(value.nrows(), tf.int64)
    return tf.shape(value, tf.int64)[0]


def _is_divisible(batch: Any) -> tf.Tensor:
    sizes = tf.stack(list(map(_num_rows, _leaves(batch))))
    return tf.reduce_all(sizes == sizes[0])


def _share_of(batch: Any, place: int | tf.Tensor, count: int | tf.Tensor) -> Any:
    size = _num_rows(_leaves(batch)[0])
    first, end = (-(-size * (place + i) // count) for i in (0, 1))

    def cut(value: Any) -> Any:
        if not isinstance(value, tf.SparseTensor):
            return None if value is None else value[first:end]
        rest = value.dense_shape[1:]
        start, size = tf.concat([[first], 0 * rest], 0), tf.concat([[end - first], rest], 0)
        own = tf.sparse.slice(value, start, size)
        own.set_shape([None, *value.shape[1:]])
        return own

    return tf.nest.map_structure(cut, batch)
