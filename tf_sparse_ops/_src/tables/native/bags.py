"""The raw ops behind hashed and plain bags, and their gradients.

Pooling, the pool's gradient and the per-id dot products are the three partial derivatives of one
form that is linear in the pool, the bags' gradient and each id's share. So the gradients of each
are made of the other two, to any order.
"""

from typing import Any, NamedTuple, Protocol, Self

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import declare_read_only, needs_gradient
from tf_sparse_ops._src.compat.variables import shape_of
from tf_sparse_ops._src.gradients import Gradients, text_attr
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.replicas import never_empty
from tf_sparse_ops._src.row_sums import summed_by_kernel
from tf_sparse_ops._src.tables.specs import Lookup
from tf_sparse_ops._src.tensors import num_rows


def pool_bags(lookup: Lookup, pool: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and `max_indices`."""
    if pool.dtype == tf.resource:
        output, max_indices = raw_ops.tso_resource_hashed_bag(pool, T=dtype, **lookup._asdict())
    else:
        output, max_indices = raw_ops.tso_hashed_bag(pool, **lookup._asdict())
    return output, max_indices


def pool_shards(
    lookup: Lookup, handles: list[tf.Tensor], dtype: tf.DType
) -> tuple[tf.Tensor, tf.Tensor]:
    """`pool_bags`, for the row shards of a pool that are variables on one device."""
    output, max_indices = raw_ops.tso_sharded_hashed_bag(handles, T=dtype, **lookup._asdict())
    return output, max_indices


def bag_sizes(lookup: Lookup) -> tuple[tf.Tensor, tf.Tensor]:
    """`offset2bag` and `bag_size`."""
    bag_of, sizes = raw_ops.tso_bag_sizes(
        lookup.ids, lookup.padding_id, lookup.offsets, combiner=lookup.combiner
    )
    return bag_of, sizes


def hashed_positions(lookup: Lookup, pool_shape: tf.Tensor) -> tf.Tensor:
    """`ids.shape + [dim]`: where each vector lies in the flattened pool."""
    hashing = {"dim": lookup.dim, "hash": lookup.hash, "seed": lookup.seed}
    return raw_ops.tso_hashed_positions(pool_shape, lookup.ids, lookup.padding_id, **hashing)


def lookup_of(op: tf.Operation, ids_index: int) -> Lookup:
    ids, *rest = op.inputs[ids_index:]
    padding_end = len(op.get_attr("Tpadding"))
    offsets_end = padding_end + len(op.get_attr("Toffsets"))
    return Lookup(
        ids,
        rest[:padding_end],
        rest[padding_end:offsets_end],
        rest[offsets_end:],
        text_attr(op, "combiner"),
        op.get_attr("dim"),
        text_attr(op, "hash"),
        op.get_attr("seed"),
    )


class Pool(NamedTuple):
    """What an op read: a tensor, a variable's handle, or the handles of several shards."""

    parts: list[tf.Tensor]

    @classmethod
    def of(cls, op: tf.Operation) -> Self:
        return cls(list(op.inputs[: op.get_attr("N") if op.type.startswith("Tso>Sharded") else 1]))

    def shape(self) -> tf.Tensor:
        shapes = [shape_of(part) for part in self.parts]
        if len(shapes) == 1:
            return shapes[0]
        return tf.concat([sum(shape[:1] for shape in shapes), shapes[0][1:]], axis=0)

    def pool_bags(self, lookup: Lookup, dtype: tf.DType) -> tf.Tensor:
        if len(self.parts) == 1:
            return pool_bags(lookup, self.parts[0], dtype)[0]
        return pool_shards(lookup, self.parts, dtype)[0]

    def dots(self, grad: tf.Tensor, **inputs: Any) -> tf.Tensor:
        if len(self.parts) > 1:
            return raw_ops.tso_sharded_hashed_bag_dots(self.parts, grad, **inputs)
        in_place = self.parts[0].dtype == tf.resource
        dots = raw_ops.tso_resource_hashed_bag_dots if in_place else raw_ops.tso_hashed_bag_dots
        return dots(self.parts[0], grad, **inputs)

    def gradients(self, rows: tf.Tensor, values: tf.Tensor) -> Gradients:
        """One for each part. The rows are in order, so a shard's are a slice and not a copy."""
        shapes = [shape_of(part) for part in self.parts]
        if len(shapes) == 1:
            return [_as_gradient(rows, values, shapes[0])]
        starts = tf.cumsum([tf.constant(0, tf.int64), *(shape[0] for shape in shapes)])
        firsts, cuts = tf.unstack(starts), tf.unstack(tf.searchsorted(rows, starts))
        return [
            _as_gradient(rows[begin:end] - first, values[begin:end], shape)
            for shape, first, begin, end in zip(shapes, firsts, cuts, cuts[1:], strict=False)
        ]


def _pool_gradients(lookup: Lookup, pool: Pool, grad: tf.Tensor) -> Gradients:
    return pool.gradients(*raw_ops.tso_hashed_bag_grad(grad, pool.shape(), **lookup._asdict()))


class HasDots(Protocol):
    def dots(self, grad: tf.Tensor, **inputs: Any) -> tf.Tensor:
        """The dot product of each id's vector with its bag's row of `grad`."""


def weights_gradient(lookup: Lookup, pool: HasDots, grad: tf.Tensor) -> tf.Tensor:
    inputs = lookup._asdict()
    (weights,) = inputs.pop("per_id_weights")
    dots = pool.dots(grad, Tdots=weights.dtype, **inputs)
    if lookup.combiner in ("mean", "sqrtn"):
        dots = _through_divisor(lookup, dots, tf.reshape(weights, [-1]))
    return tf.reshape(dots, tf.shape(weights, tf.int64))


def _through_divisor(lookup: Lookup, dots: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """The quotient rule, for a bag's divisor depends on its weights too."""
    bag_of, sizes = bag_sizes(lookup)
    positions = tf.range(num_rows(bag_of), dtype=tf.int64)

    def bag_total(terms: tf.Tensor) -> tf.Tensor:
        totals = summed_by_kernel(terms, positions, bag_of, num_rows(sizes))
        return summed_by_kernel(totals, bag_of, positions, num_rows(bag_of))

    def unpadded(terms: tf.Tensor) -> tf.Tensor:
        if not lookup.padding_id:
            return terms
        ids = tf.cast(tf.reshape(lookup.ids, [-1]), tf.int64)
        return tf.where(tf.equal(ids, lookup.padding_id[0]), tf.zeros_like(terms), terms)

    weights = unpadded(weights)
    mean = lookup.combiner == "mean"
    total = bag_total(weights if mean else weights * weights)
    # Dividing by 1 instead of 0 keeps NaN out of higher derivatives.
    safe_total = tf.where(tf.equal(total, 0), tf.ones_like(total), total)
    divisor = safe_total if mean else tf.sqrt(safe_total)
    shares = weights / divisor  # Dividing first lets a lone weight's two terms cancel exactly.
    along_output = bag_total(shares * dots)
    gradient = (dots - (along_output if mean else shares * along_output)) / divisor
    return unpadded(tf.where(tf.equal(total, 0), tf.zeros_like(total), gradient))


def sparse_gradient(
    rows: tf.Tensor, values: tf.Tensor, shape: list[int] | tf.Tensor
) -> tf.IndexedSlices:
    if isinstance(shape, list):
        # `tf.cond` needs this shape in int32, like the zeros that it makes for the other branch.
        shape = tf.constant(shape, tf.int32 if max(shape) <= tf.int32.max else tf.int64)
    return never_empty(tf.IndexedSlices(values, rows, shape))


def _as_gradient(
    rows: tf.Tensor, values: tf.Tensor, pool_shape: tf.Tensor
) -> tf.Tensor | tf.IndexedSlices:
    if pool_shape.shape == [2]:
        known = tf.get_static_value(pool_shape)
        return sparse_gradient(rows, values, pool_shape if known is None else known.tolist())
    return tf.reshape(scatter(rows, values, pool_shape), pool_shape)


def scatter(rows: tf.Tensor, values: tf.Tensor, pool_shape: tf.Tensor) -> tf.Tensor:
    """A `[rows, block]` pool that is zero but for `values`."""
    return tf.math.unsorted_segment_sum(values, rows, pool_shape[0])  # Faster than scatter_nd.


def _all_inputs(op: tf.Operation, first: Gradients, weights_grad: tf.Tensor | None) -> Gradients:
    """The gradients of the first inputs and of `per_id_weights`, with None for the indices."""
    last = [] if weights_grad is None else [weights_grad]
    return first + [None] * (len(op.inputs) - len(first) - len(last)) + last


@tf.RegisterGradient("Tso>HashedBag")
@tf.RegisterGradient("Tso>ResourceHashedBag")
@tf.RegisterGradient("Tso>ShardedHashedBag")
def _hashed_bag_gradient(op: tf.Operation, grad: tf.Tensor, _: None) -> Gradients:
    pool, grad = Pool.of(op), tf.convert_to_tensor(grad)
    lookup, weights_grad = lookup_of(op, len(pool.parts)), None
    pool_grads: Gradients = []
    if lookup.combiner == "max":
        pool_grads = pool.gradients(
            *raw_ops.tso_hashed_bag_max_grad(grad, pool.shape(), op.outputs[1])
        )
    elif any(needs_gradient(op, index) for index in range(len(pool.parts))):
        pool_grads = _pool_gradients(lookup, pool, grad)
    if lookup.per_id_weights and needs_gradient(op, len(op.inputs) - 1):
        weights_grad = weights_gradient(lookup, pool, grad)
    return _all_inputs(op, pool_grads, weights_grad)


@tf.RegisterGradient("Tso>HashedBagGrad")
def _pool_grad_gradient(op: tf.Operation, _: None, upstream: tf.Tensor) -> Gradients:
    grad, pool_shape = op.inputs[:2]
    lookup = lookup_of(op, 2)
    pool = scatter(op.outputs[0], tf.convert_to_tensor(upstream), pool_shape)
    weights_grad = weights_gradient(lookup, Pool([pool]), grad) if lookup.per_id_weights else None
    return _all_inputs(op, [pool_bags(lookup, pool, grad.dtype)[0]], weights_grad)


@tf.RegisterGradient("Tso>HashedBagMaxGrad")
def _max_grad_gradient(op: tf.Operation, _: None, upstream: tf.Tensor) -> Gradients:
    grad, pool_shape, max_indices = op.inputs
    pool = scatter(op.outputs[0], tf.convert_to_tensor(upstream), pool_shape)
    return [tf.reshape(winners(pool, max_indices), tf.shape(grad, tf.int64)), None, None]


def winners(pool: tf.Tensor, max_indices: tf.Tensor) -> tf.Tensor:
    won = tf.gather(tf.reshape(pool, [-1]), tf.maximum(max_indices, 0))
    return tf.where(max_indices < 0, tf.zeros([], pool.dtype), won)


@tf.RegisterGradient("Tso>HashedBagDots")
@tf.RegisterGradient("Tso>ResourceHashedBagDots")
@tf.RegisterGradient("Tso>ShardedHashedBagDots")
def _dots_gradient(op: tf.Operation, upstream: tf.Tensor) -> Gradients:
    pool = Pool.of(op)
    grad, lookup = op.inputs[len(pool.parts)], lookup_of(op, len(pool.parts) + 1)
    lookup = lookup._replace(
        per_id_weights=[tf.reshape(upstream, tf.shape(lookup.ids, tf.int64))],
        combiner="single" if lookup.combiner == "single" else "sum",
    )
    gradients = [*_pool_gradients(lookup, pool, grad), pool.pool_bags(lookup, grad.dtype)]
    return _all_inputs(op, gradients, None)


tf.no_gradient("Tso>BagSizes")
tf.no_gradient("Tso>HashedPositions")
declare_read_only("Tso>ResourceHashedBag")
declare_read_only("Tso>ResourceHashedBagDots")
declare_read_only("Tso>ShardedHashedBag")
declare_read_only("Tso>ShardedHashedBagDots")
