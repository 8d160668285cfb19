"""The raw ops behind hashed and plain bags, and their gradients.

Pooling, the pool's gradient and the per-id dot products are the three partial derivatives of one
form that is linear in the pool, the bags' gradient and each id's share. So the gradients of each
are made of the other two, to any order.
"""

from typing import NamedTuple, Self

import tensorflow as tf

from tf_sparse_ops._arguments import TensorLike
from tf_sparse_ops._forms import is_portable
from tf_sparse_ops._gradients import Gradients, text_attr
from tf_sparse_ops._library import raw_ops
from tf_sparse_ops._replicas import never_empty
from tf_sparse_ops._tensors import num_rows
from tf_sparse_ops._tf_internals import (
    declare_read_only,
    int64_shape,
    needs_gradient,
)
from tf_sparse_ops.ops.bags import Bags, as_padding
from tf_sparse_ops.ops.send_recv import send_u_recv
from tf_sparse_ops.portable_ops import hashed_bag as portable


class Lookup(NamedTuple):
    """The inputs and attributes that the raw ops share. A list holds one tensor or none."""

    ids: tf.Tensor
    padding_id: list[tf.Tensor]
    offsets: list[tf.Tensor]
    per_id_weights: list[tf.Tensor]
    combiner: str
    dim: int
    hash: str
    seed: int

    @classmethod
    def of_bags(
        cls,
        bags: Bags,
        padding_id: TensorLike | None,
        combiner: str,
        *,
        dim: int,
        hash: str,
        seed: int,
    ) -> Self:
        padding = [] if padding_id is None else [as_padding(padding_id)]
        offsets, weights = (
            [] if given is None else [given] for given in (bags.offsets, bags.weights)
        )
        return cls(bags.ids, padding, offsets, weights, combiner, dim, hash, seed)

    @classmethod
    def of(cls, op: tf.Operation, ids_index: int) -> Self:
        ids, *rest = op.inputs[ids_index:]
        padding_end = len(op.get_attr("Tpadding"))
        offsets_end = padding_end + len(op.get_attr("Toffsets"))
        return cls(
            ids,
            rest[:padding_end],
            rest[padding_end:offsets_end],
            rest[offsets_end:],
            text_attr(op, "combiner"),
            op.get_attr("dim"),
            text_attr(op, "hash"),
            op.get_attr("seed"),
        )

    def pool_bags(self, pool: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
        """The output and `max_indices`."""
        if is_portable():
            return portable.pool_bags(self, pool, dtype)
        if pool.dtype == tf.resource:
            output, max_indices = raw_ops.tso_resource_hashed_bag(pool, T=dtype, **self._asdict())
        else:
            output, max_indices = raw_ops.tso_hashed_bag(pool, **self._asdict())
        return output, max_indices

    def bag_sizes(self) -> tuple[tf.Tensor, tf.Tensor]:
        """`offset2bag` and `bag_size`."""
        if is_portable():
            return portable.bag_sizes(self)
        bag_of, sizes = raw_ops.tso_bag_sizes(
            self.ids, self.padding_id, self.offsets, combiner=self.combiner
        )
        return bag_of, sizes

    def positions(self, pool_shape: tf.Tensor) -> tf.Tensor:
        """`ids.shape + [dim]`: where each vector lies in the flattened pool."""
        if is_portable():
            return portable.hashed_positions(self, pool_shape)
        return raw_ops.tso_hashed_positions(
            pool_shape, self.ids, self.padding_id, dim=self.dim, hash=self.hash, seed=self.seed
        )

    def pool_gradient(self, pool: tf.Tensor, grad: tf.Tensor) -> tf.Tensor | tf.IndexedSlices:
        shape = int64_shape(pool)
        rows, values = raw_ops.tso_hashed_bag_grad(grad, shape, **self._asdict())
        return _as_gradient(rows, values, shape)

    def weights_gradient(self, pool: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
        inputs = self._asdict()
        (weights,) = inputs.pop("per_id_weights")
        in_place = pool.dtype == tf.resource
        dots_op = raw_ops.tso_resource_hashed_bag_dots if in_place else raw_ops.tso_hashed_bag_dots
        dots = dots_op(pool, grad, Tdots=weights.dtype, **inputs)
        if self.combiner in ("mean", "sqrtn"):
            dots = self._through_divisor(dots, tf.reshape(weights, [-1]))
        return tf.reshape(dots, tf.shape(weights, tf.int64))

    def _through_divisor(self, dots: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """The quotient rule, for a bag's divisor depends on its weights too."""
        bag_of, sizes = self.bag_sizes()
        positions = tf.range(num_rows(bag_of), dtype=tf.int64)

        def bag_total(terms: tf.Tensor) -> tf.Tensor:
            totals = send_u_recv(terms, positions, bag_of, out_size=num_rows(sizes))
            return send_u_recv(totals, bag_of, positions, out_size=num_rows(bag_of))

        def unpadded(terms: tf.Tensor) -> tf.Tensor:
            if not self.padding_id:
                return terms
            ids = tf.cast(tf.reshape(self.ids, [-1]), tf.int64)
            return tf.where(tf.equal(ids, self.padding_id[0]), tf.zeros_like(terms), terms)

        weights = unpadded(weights)
        mean = self.combiner == "mean"
        total = bag_total(weights if mean else weights * weights)
        # Dividing by 1 instead of 0 keeps NaN out of higher derivatives.
        safe_total = tf.where(tf.equal(total, 0), tf.ones_like(total), total)
        along_output = bag_total(weights * dots) / safe_total
        if mean:
            gradient = (dots - along_output) / safe_total
        else:
            gradient = (dots - weights * along_output) / tf.sqrt(safe_total)
        return unpadded(tf.where(tf.equal(total, 0), tf.zeros_like(total), gradient))


def _as_gradient(
    rows: tf.Tensor, values: tf.Tensor, pool_shape: tf.Tensor
) -> tf.Tensor | tf.IndexedSlices:
    if pool_shape.shape == [2]:
        # `tf.cond` needs this shape in int32, like the zeros that it makes for the other branch.
        known = tf.get_static_value(pool_shape)
        fits = known is not None and known.max() <= tf.int32.max
        dense_shape = tf.constant(known, tf.int32) if fits else pool_shape
        return never_empty(tf.IndexedSlices(values, rows, dense_shape))
    return tf.reshape(_scatter(rows, values, pool_shape), pool_shape)


def _scatter(rows: tf.Tensor, values: tf.Tensor, pool_shape: tf.Tensor) -> tf.Tensor:
    """A `[rows, block]` pool that is zero but for `values`."""
    return tf.math.unsorted_segment_sum(values, rows, pool_shape[0])  # Faster than scatter_nd.


def _all_inputs(op: tf.Operation, first: Gradients, weights_grad: tf.Tensor | None) -> Gradients:
    """The gradients of the first inputs and of `per_id_weights`, with None for the indices."""
    last = [] if weights_grad is None else [weights_grad]
    return first + [None] * (len(op.inputs) - len(first) - len(last)) + last


@tf.RegisterGradient("Tso>HashedBag")
@tf.RegisterGradient("Tso>ResourceHashedBag")
def _hashed_bag_gradient(op: tf.Operation, grad: tf.Tensor, _: None) -> Gradients:
    pool, lookup, grad = op.inputs[0], Lookup.of(op, 1), tf.convert_to_tensor(grad)
    pool_grad = weights_grad = None
    if lookup.combiner == "max":
        shape = int64_shape(pool)
        rows, values = raw_ops.tso_hashed_bag_max_grad(grad, shape, op.outputs[1])
        pool_grad = _as_gradient(rows, values, shape)
    elif needs_gradient(op, 0):
        pool_grad = lookup.pool_gradient(pool, grad)
    if lookup.per_id_weights and needs_gradient(op, len(op.inputs) - 1):
        weights_grad = lookup.weights_gradient(pool, grad)
    return _all_inputs(op, [pool_grad], weights_grad)


@tf.RegisterGradient("Tso>HashedBagGrad")
def _pool_grad_gradient(op: tf.Operation, _: None, upstream: tf.Tensor) -> Gradients:
    grad, pool_shape = op.inputs[:2]
    lookup = Lookup.of(op, 2)
    pool = _scatter(op.outputs[0], tf.convert_to_tensor(upstream), pool_shape)
    weights_grad = lookup.weights_gradient(pool, grad) if lookup.per_id_weights else None
    return _all_inputs(op, [lookup.pool_bags(pool, grad.dtype)[0]], weights_grad)


@tf.RegisterGradient("Tso>HashedBagMaxGrad")
def _max_grad_gradient(op: tf.Operation, _: None, upstream: tf.Tensor) -> Gradients:
    grad, pool_shape, max_indices = op.inputs
    pool = tf.reshape(_scatter(op.outputs[0], tf.convert_to_tensor(upstream), pool_shape), [-1])
    won = tf.where(
        max_indices < 0, tf.zeros([], pool.dtype), tf.gather(pool, tf.maximum(max_indices, 0))
    )
    return [tf.reshape(won, tf.shape(grad, tf.int64)), None, None]


@tf.RegisterGradient("Tso>HashedBagDots")
@tf.RegisterGradient("Tso>ResourceHashedBagDots")
def _dots_gradient(op: tf.Operation, upstream: tf.Tensor) -> Gradients:
    pool, grad = op.inputs[:2]
    lookup = Lookup.of(op, 2)
    lookup = lookup._replace(
        per_id_weights=[tf.reshape(upstream, tf.shape(lookup.ids, tf.int64))],
        combiner="single" if lookup.combiner == "single" else "sum",
    )
    gradients = [lookup.pool_gradient(pool, grad), lookup.pool_bags(pool, grad.dtype)[0]]
    return _all_inputs(op, gradients, None)


tf.no_gradient("Tso>BagSizes")
tf.no_gradient("Tso>HashedPositions")
declare_read_only("Tso>ResourceHashedBag")
declare_read_only("Tso>ResourceHashedBagDots")
