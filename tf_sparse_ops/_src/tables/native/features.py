"""The raw ops behind a collection's lookups.

The tables' gradients are one op. What is rarer, the gradient of `per_id_weights` and second
derivatives, is made of the plain bag's ops, a feature at a time.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import declare_read_only, needs_gradient
from tf_sparse_ops._src.compat.variables import shape_of
from tf_sparse_ops._src.gradients import Gradients
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.row_pieces import shard_spans
from tf_sparse_ops._src.tables.native import bags
from tf_sparse_ops._src.tables.native.packed import PackedPool
from tf_sparse_ops._src.tables.specs import (
    FeatureIds,
    Features,
    Lookup,
    Packing,
    TableSpec,
    plain_lookup,
)


def lookup_features(
    call: Features, handles: Sequence[tf.Tensor], table_dtype: tf.DType, dtype: tf.DType
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """The vectors, and the masks of the features of combiner "single". Tables may be tensors."""
    combiners = [f.combiner for f in call.features]
    look_up = raw_ops.tso_lookup_fetched_features
    if handles[0].dtype == tf.resource:
        look_up = functools.partial(raw_ops.tso_lookup_features, T=table_dtype)
    vectors, masks, *_ = look_up(
        list(handles),
        num_sizes=int(any(table.grows for table in call.tables)),
        Tvectors=dtype,
        num_vectors=1 if call.concat else len(combiners),
        num_masks=0 if call.concat else combiners.count("single"),
        num_max=combiners.count("max"),
        bits=call.tables[0].bits,
        **_arguments(call),
    )
    return vectors, masks


def feature_rows(call: Features) -> list[Lookup]:
    """Each feature as a plain bag."""
    all_rows, all_offsets = raw_ops.tso_feature_rows(
        num_features=len(call.features), **_sized_arguments(call)
    )
    return [
        plain_lookup(
            rows,
            offsets,
            None if f.weights is None else tf.reshape(f.weights, [-1]),
            "sum" if f.combiner == "single" else f.combiner,
            call.tables[f.table].dim,
        )
        for f, rows, offsets in zip(call.features, all_rows, all_offsets, strict=True)
    ]


def check_features(call: Features) -> list[tf.Operation]:
    """What to wait for, to know that the features have passed their checks."""
    return [raw_ops.tso_check_features(**_sized_arguments(call))]


class Split(NamedTuple):
    """As the op `Tso>SplitIds` gives it."""

    places: list[tf.Tensor]
    distinct: list[tf.Tensor]
    repeats: list[tf.Tensor]
    counts: tf.Tensor
    fault: tf.Tensor


def split_ids(call: Features, by_id: Sequence[bool], workers: int) -> Split:
    sizes = {"num_features": len(call.features), "num_tables": len(call.tables)}
    return Split(
        *raw_ops.tso_split_ids(by_id=by_id, workers=workers, **sizes, **_sized_arguments(call))
    )


def _sized_arguments(call: Features) -> dict[str, Any]:
    return _arguments(call) | {"sizes": [] if call.sizes is None else [call.sizes]}


def _arguments(call: Features) -> dict[str, Any]:
    features = call.features
    return {
        "ids": [f.ids for f in features],
        "row_splits": [f.row_splits for f in features if f.row_splits is not None],
        "per_id_weights": [f.weights for f in features if f.weights is not None],
        "names": [f.name for f in features],
        "table_of": [f.table for f in features],
        "combiners": [f.combiner for f in features],
        "max_lengths": [f.max_length for f in features],
        "keep_places": [f.keep_places for f in features],
        "padding_ids": [f.padding_id or 0 for f in features],
        "padded": [f.padding_id is not None for f in features],
        "ragged": [f.row_splits is not None for f in features],
        "weighted": [f.weights is not None for f in features],
        "concat": call.concat,
        "table_grows": [table.grows for table in call.tables],
        **dict(zip(_TABLE_ATTRS, map(list, zip(*call.tables, strict=True)), strict=False)),
    }


_TABLE_ATTRS = "table_rows", "table_dims", "table_shards", "table_ids", "table_seeds"


def _call_of(op: tf.Operation, first_input: int, sizes: tf.Tensor) -> Features:
    """`sizes` counts only if the op has any."""

    def attr(name: str) -> list[Any]:
        return [each.decode() if isinstance(each, bytes) else each for each in op.get_attr(name)]

    inputs = iter(op.inputs[first_input:])
    ids, splits, weights = (
        [next(inputs) if is_given else None for is_given in given]
        for given in ([True] * len(attr("names")), attr("ragged"), attr("weighted"))
    )
    pairs = zip(attr("padding_ids"), attr("padded"), strict=True)
    paddings = [padding_id if is_padded else None for padding_id, is_padded in pairs]
    columns = attr("names"), attr("table_of"), ids, splits, weights, attr("combiners")
    keep_places = attr("keep_places") or [False] * len(ids)
    features = map(FeatureIds, *columns, attr("max_lengths"), paddings, keep_places)
    grows = itertools.chain(attr("table_grows"), itertools.repeat(False))
    tables = map(TableSpec, *map(attr, _TABLE_ATTRS), itertools.repeat(0), grows)
    given = sizes if op.get_attr("num_sizes") else None
    return Features(list(features), list(tables), op.get_attr("concat"), given)


def _shards_of(call: Features) -> list[range]:
    """For each table, the places of its shards among all."""
    ends = itertools.accumulate(table.shards for table in call.tables)
    return [range(end - table.shards, end) for table, end in zip(call.tables, ends, strict=True)]


def _shard_shapes(call: Features, tables: Sequence[tf.Tensor] = ()) -> list[Any]:
    """By the time of the gradient, a table may have grown again, which only it can say."""
    shapes: list[Any] = []
    for number, t in enumerate(call.tables):
        *spans, last = shard_spans(t.rows, t.shards)
        shapes += [[len(span), t.dim] for span in (*spans, last)]
        if t.grows and tables:
            shapes[-1] = shape_of(tables[len(shapes) - 1], tf.int32)
        elif t.grows and call.sizes is not None:
            shapes[-1] = tf.stack([call.sizes[number] - last.start, t.dim])
    return shapes


def _by_feature(call: Features, grads: Sequence[tf.Tensor], dtype: tf.DType) -> list[tf.Tensor]:
    """A `[bags, dim]` gradient for each feature."""
    dims = [call.tables[f.table].dim for f in call.features]
    if call.concat:
        places = (tf.reduce_prod(f.bag_shape()[1:]) for f in call.features)
        widths = [count * dim for count, dim in zip(places, dims, strict=True)]
        grads = tf.split(grads[0], tf.stack(widths), axis=1, num=len(dims))
    pairs = zip(grads, dims, strict=True)
    return [tf.cast(tf.reshape(grad, [-1, dim]), dtype) for grad, dim in pairs]


def _weights_gradients(
    op: tf.Operation, call: Features, tables: Sequence[bags.HasDots], grads: Sequence[tf.Tensor]
) -> Gradients:
    """For the last inputs of the op, which are `per_id_weights` and for a gradient `sizes`."""
    sizes = int(op.type == "Tso>LookupFeaturesGrad" and call.sizes is not None)
    end = len(op.inputs) - sizes
    weighted = [number for number, f in enumerate(call.features) if f.weights is not None]
    wanted = [needs_gradient(op, i) for i in range(end - len(weighted), end)]
    results: Gradients = [None] * (len(weighted) + sizes)
    if any(wanted):
        lookups, grads = feature_rows(call), _by_feature(call, grads, op.get_attr("T"))
        for place, number in itertools.compress(enumerate(weighted), wanted):
            f = call.features[number]
            flat = bags.weights_gradient(lookups[number], tables[f.table], grads[number])
            results[place] = tf.reshape(flat, tf.shape(f.weights))
    return results


def _all_inputs(op: tf.Operation, first: Gradients, last: Gradients) -> Gradients:
    return first + [None] * (len(op.inputs) - len(first) - len(last)) + last


def _dense(grad: tf.Tensor | None, output: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(output) if grad is None else tf.convert_to_tensor(grad)


@tf.RegisterGradient("Tso>LookupFeatures")
@tf.RegisterGradient("Tso>LookupFetchedFeatures")
def _lookup_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> Gradients:
    call = _call_of(op, op.get_attr("num_shards"), op.outputs[-1])
    grads = list(map(_dense, upstream[: op.get_attr("num_vectors")], op.outputs))
    if bits := op.get_attr("bits"):
        packed = [PackedPool(handle, Packing(bits)) for handle in op.inputs[: len(call.tables)]]
        return _all_inputs(op, [], _weights_gradients(op, call, packed, grads))
    shards = _shards_of(call)
    frozen = [not any(needs_gradient(op, shard) for shard in places) for places in shards]
    of_shards: Gradients = [None] * shards[-1].stop
    if not all(frozen):
        first_max = op.get_attr("num_vectors") + op.get_attr("num_masks")
        rows, values = raw_ops.tso_lookup_features_grad(
            grads,
            op.outputs[first_max : first_max + op.get_attr("num_max")],
            table_frozen=frozen,
            T=op.get_attr("T"),
            num_shards=len(of_shards),
            **_sized_arguments(call),
        )
        shapes = _shard_shapes(call, op.inputs)
        for places, is_frozen in zip(shards, frozen, strict=True):
            for i in () if is_frozen else places:
                of_shards[i] = bags.sparse_gradient(rows[i], values[i], shapes[i])
    tables = [bags.Pool(list(op.inputs[places.start : places.stop])) for places in shards]
    return _all_inputs(op, of_shards, _weights_gradients(op, call, tables, grads))


@tf.RegisterGradient("Tso>LookupFeaturesGrad")
def _grad_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> Gradients:
    """The lookups again, in tables that hold the upstream gradient."""
    count, num_shards = op.get_attr("num_vectors"), op.get_attr("num_shards")
    call = _call_of(op, count + op.get_attr("num_max"), op.inputs[-1])
    values = map(_dense, upstream[num_shards:], op.outputs[num_shards:])
    shards = list(map(bags.scatter, op.outputs, values, _shard_shapes(call)))
    tables = [tf.concat(shards[places.start : places.stop], 0) for places in _shards_of(call)]
    max_indices, vectors = iter(op.inputs[count:]), []
    for f, lookup in zip(call.features, feature_rows(call), strict=True):
        table = tables[f.table]
        if f.combiner == "max":
            found = bags.winners(table, next(max_indices))
        else:
            found, _ = bags.pool_bags(lookup, table, table.dtype)
        shape = tf.concat([f.bag_shape(), [lookup.dim]], axis=0)
        if call.concat:
            shape = [shape[0], tf.reduce_prod(shape[1:])]
        vectors.append(tf.cast(tf.reshape(found, shape), op.get_attr("Tvectors")))
    pools = [bags.Pool([table]) for table in tables]
    of_weights = _weights_gradients(op, call, pools, op.inputs[:count])
    return _all_inputs(op, [tf.concat(vectors, axis=1)] if call.concat else vectors, of_weights)


tf.no_gradient("Tso>FeatureRows")
tf.no_gradient("Tso>SplitIds")
declare_read_only("Tso>LookupFeatures")
