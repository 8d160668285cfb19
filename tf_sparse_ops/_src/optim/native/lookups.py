"""Finds the gradients that come straight from a collection's lookups.

One kernel can sum those and step the rows, so they are never written out. Their own op stays in
the graph, and runs only if something else reads it.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src import fast_paths
from tf_sparse_ops._src.dense.native.keyed import FeatureGrad, summed_by_id
from tf_sparse_ops._src.gradients import Gradient
from tf_sparse_ops._src.row_pieces import shard_spans

_INPUTS = "grads", "max_indices", "ids", "row_splits", "per_id_weights", "sizes"
_TABLE_SIZES = "table_rows", "table_dims", "table_shards"
_INFERRED = {"Tids", "Tsplits", "Tweights", "Tvectors", "num_vectors", "num_max", "num_sizes"}


def of_collections(
    variables: Sequence[tf.Variable], grads: Sequence[Gradient]
) -> Iterator[tuple[list[int], dict[str, Any]]]:
    """For each collection, the places of its gradients, and what `Tso>StepFeatures` needs."""
    strategy = tf.distribute.get_strategy()
    is_local = not tf.distribute.has_strategy() or hasattr(strategy.extended, "workers")
    if tf.executing_eagerly() or not is_local or not fast_paths.is_on("fused_step"):
        return
    by_shard: dict[tf.Operation, dict[int, int]] = {}
    for place, grad in enumerate(grads):
        if variables[place].dtype == tf.float32 and _is_untouched(grad):
            by_shard.setdefault(grad.values.op, {})[grad.indices.value_index] = place
    for op, place_of in by_shard.items():
        places, frozen, shards = list[int](), [], itertools.count()
        for rows, dim, count in zip(*map(op.get_attr, _TABLE_SIZES), strict=True):
            own = [place_of.get(next(shards), -1) for _ in range(count)]
            shapes = [[len(span), dim] for span in shard_spans(rows, count)]
            fit = (
                variables[i].shape.is_compatible_with(s) for i, s in zip(own, shapes, strict=True)
            )
            frozen.append(-1 in own or not all(fit))
            places += [] if frozen[-1] else own
        if places:
            yield places, _arguments_of(op) | {"table_frozen": frozen, "follows_lookup": True}


def _is_untouched(grad: Gradient) -> bool:
    if not (isinstance(grad, tf.IndexedSlices) and tf.is_symbolic_tensor(grad.values)):
        return False
    op = grad.values.op
    return bool(
        op.type == "Tso>LookupFeaturesGrad"
        and op.graph is tf.compat.v1.get_default_graph()
        and op.get_attr("T") == op.get_attr("Tvectors") == tf.float32
        and grad.indices is op.outputs[grad.values.value_index - op.get_attr("num_shards")]
    )


def _arguments_of(op: tf.Operation) -> dict[str, Any]:
    counts = [op.get_attr(name) for name in ("num_vectors", "num_max")]
    counts += [len(op.get_attr(name)) for name in ("Tids", "Tsplits", "Tweights")]
    counts.append(op.get_attr("num_sizes"))
    given = iter(op.inputs)
    inputs = {
        name: list(itertools.islice(given, n)) for name, n in zip(_INPUTS, counts, strict=True)
    }
    names = (attr.name for attr in op.op_def.attr if attr.name not in _INFERRED)
    return inputs | {name: op.get_attr(name) for name in names} | _with_sums(op, inputs)


def _with_sums(op: tf.Operation, inputs: dict[str, list[tf.Tensor]]) -> dict[str, Any]:
    """The arguments that change where a dense layer has summed the gradients of each id already."""
    summed = [summed_by_id(op, place) for place in range(len(inputs["grads"]))]
    if not any(summed):
        return {}
    given = map(FeatureGrad, inputs["ids"], inputs["grads"])
    features = [f for sums, own in zip(summed, given, strict=True) for f in sums or [own]]
    return {"ids": [f.ids for f in features], "grads": [f.grad for f in features], "concat": False}
