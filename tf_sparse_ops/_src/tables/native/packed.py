"""The raw ops behind packed tables."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import declare_read_only, needs_gradient
from tf_sparse_ops._src.gradients import Gradients
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.tables.native import bags
from tf_sparse_ops._src.tables.specs import Lookup, Packing


def pack_rows(table: tf.Tensor, bits: int) -> tf.Tensor:
    return raw_ops.tso_pack_rows(table, bits)


def pool_bags(lookup: Lookup, packed: tf.Tensor, packing: Packing) -> tf.Tensor:
    op = raw_ops.tso_resource_packed_bag if packed.dtype == tf.resource else raw_ops.tso_packed_bag
    return op(packed, **lookup._asdict(), **packing._asdict())


class PackedPool(NamedTuple):
    """Stands in for a `Pool` in the gradient of `per_id_weights`."""

    packed: tf.Tensor
    packing: Packing

    def dots(self, grad: tf.Tensor, **inputs: Any) -> tf.Tensor:
        dtype = inputs.pop("Tdots")
        lookup = Lookup(per_id_weights=[], **inputs)
        ids = tf.reshape(lookup.ids, [-1])
        each = lookup._replace(ids=ids, offsets=[], combiner="single")
        vectors = pool_bags(each, self.packed, self.packing)
        places = tf.reshape(tf.range(tf.size(ids)), tf.shape(lookup.ids))
        over_vectors: dict[str, Any] = {
            **inputs,
            "ids": places,
            "padding_id": [],
            "hash": "none",
            "seed": 0,
        }
        return bags.Pool([vectors]).dots(grad, Tdots=dtype, **over_vectors)


@tf.RegisterGradient("Tso>PackedBag")
@tf.RegisterGradient("Tso>ResourcePackedBag")
def _packed_bag_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    lookup = bags.lookup_of(op, 1)
    gradients: Gradients = [None] * len(op.inputs)
    if lookup.per_id_weights and needs_gradient(op, len(op.inputs) - 1):
        pool = PackedPool(op.inputs[0], Packing(*map(op.get_attr, Packing._fields)))
        gradients[-1] = bags.weights_gradient(lookup, pool, tf.convert_to_tensor(grad))
    return gradients


tf.no_gradient("Tso>PackRows")
declare_read_only("Tso>ResourcePackedBag")
