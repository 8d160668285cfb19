"""The raw ops of a dense layer that reads a collection's vectors, and multiplies repeats once.

The trace says which columns come straight from a lookup with one id for each example. Every tensor
keeps its plain meaning, so the vectors and their gradient can have other readers. That gradient has
an op of its own, which runs only if something other than the tables' step reads it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import needs_gradient
from tf_sparse_ops._src.dense.native.affine import affine, times_transposed
from tf_sparse_ops._src.gradients import Gradients, gradient_of
from tf_sparse_ops._src.library import raw_ops

_LOOKUPS = "Tso>LookupFeatures", "Tso>LookupFetchedFeatures"
_LEAST_WIDTH = 8  # Below this, finding the repeats costs more than their products.
_FIRST_KEYS = 3  # Among the outputs of the gradient.


class Key(NamedTuple):
    """Examples with equal `ids` are equal in `width` columns, from `start` on."""

    ids: tf.Tensor
    start: int
    width: int


class FeatureGrad(NamedTuple):
    ids: tf.Tensor
    grad: tf.Tensor


class _Feature(NamedTuple):
    ids: tf.Tensor
    shape: list[int]
    """Of one example's vectors."""
    has_one_row: bool

    @property
    def width(self) -> int:
        return int(tf.TensorShape(self.shape).num_elements())


def _features_of(op: tf.Operation, first_ids: int, vectors: int) -> Iterator[_Feature]:
    """Those in one of the tensors of vectors, whose width is known, of a lookup or its gradient."""
    dims = op.get_attr("table_dims")
    names = "table_of", "combiners", "max_lengths", "ragged", "weighted"
    features = list(zip(op.inputs[first_ids:], *map(op.get_attr, names), strict=False))
    if not op.get_attr("concat"):
        features = [features[vectors]]
    for ids, table, combiner, max_length, is_ragged, is_weighted in features:
        combiner, lengths = tf.compat.as_str(combiner), list(ids.shape[1:])
        places = [max_length] if max_length else lengths if combiner == "single" else []
        is_plain = not (is_ragged or is_weighted or max_length or combiner == "max")
        yield _Feature(ids, [*places, dims[table]], is_plain and lengths in ([], [1]))


def _maker_of(tensor: tf.Tensor, *types: str) -> tf.Operation | None:
    """The op that made this, if it is of one of these types and in the present trace."""
    is_traced = tf.is_symbolic_tensor(tensor) and tensor.graph is tf.compat.v1.get_default_graph()
    return tensor.op if is_traced and tensor.op.type in types else None


def keys_of(x: Sequence[tf.Tensor]) -> list[Key]:
    """For these `[B, width]` tensors side by side."""
    keys, first = [], 0
    for part in x:
        start, first = first, first + part.shape[1]
        if (op := _maker_of(part, *_LOOKUPS)) is None:
            continue
        features = list(_features_of(op, op.get_attr("num_shards"), part.value_index))
        for f in [] if any(None in f.shape for f in features) else features:
            if f.has_one_row and f.width >= _LEAST_WIDTH:
                keys.append(Key(f.ids, start, f.width))
            start += f.width
    return keys


def keyed_affine(
    x: Sequence[tf.Tensor],
    keys: Sequence[Key],
    kernel: tf.Tensor,
    bias: tf.Tensor | None = None,
    relu: bool = False,
) -> tf.Tensor:
    ids, starts, widths = map(list, zip(*keys, strict=True))
    return raw_ops.tso_keyed_affine(
        list(x), kernel, ids, [] if bias is None else [bias], starts, widths, relu=relu
    )


def _split_like(x: Sequence[tf.Tensor], kernel: tf.Tensor) -> list[tf.Tensor]:
    return list(tf.split(kernel, tf.stack([tf.shape(each)[1] for each in x]), num=len(x)))


def _through_each(
    op: tf.Operation, grad: tf.Tensor, x: Sequence[tf.Tensor], kernel: tf.Tensor
) -> Gradients:
    return [
        times_transposed(grad, part) if needs_gradient(op, number) else None
        for number, part in enumerate(_split_like(x, kernel))
    ]


@gradient_of("Tso>KeyedAffine")
def _keyed_affine_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    count, starts = op.get_attr("N"), op.get_attr("key_starts")
    x, (kernel, *keys) = op.inputs[:count], op.inputs[count : count + 1 + len(starts)]
    of_kernel, of_bias, before_relu, *_ = raw_ops.tso_keyed_affine_grad(
        list(x),
        kernel,
        keys,
        grad,
        list(op.outputs) if op.get_attr("relu") else [],
        starts,
        op.get_attr("key_widths"),
        num_keys=len(keys),
    )
    of_x = _through_each(op, before_relu, x, kernel)
    return [*of_x, of_kernel, *[None] * len(keys), of_bias][: len(op.inputs)]


@gradient_of("Tso>KeyedAffineGrad")
def _keyed_affine_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> Gradients:
    """The sums by key have no part in this, since only a step reads them."""
    count, keys = op.get_attr("N"), op.get_attr("num_keys")
    x, (at_kernel, at_bias, at_before_relu, *_) = op.inputs[:count], upstream
    of_grad = affine(x, _split_like(x, at_kernel), at_bias) + at_before_relu
    if op.get_attr("num_relus"):
        of_grad = tf.raw_ops.ReluGrad(gradients=of_grad, features=op.inputs[-1])
    return [*_through_each(op, op.outputs[2], x, at_kernel), *[None] * (1 + keys), of_grad]


def _factors_of(grad: tf.Tensor) -> tuple[tf.Operation, tf.Tensor] | None:
    """If `_keyed_affine_gradient` made this for one of `x`: its op, and that input's kernel."""
    product = _maker_of(grad, "Tso>Affine")
    if product is None or len(product.inputs) != 2 or product.get_attr("relu"):
        return None
    op = _maker_of(product.inputs[0], "Tso>KeyedAffineGrad")
    transpose = _maker_of(product.inputs[1], "Transpose")
    if op is None or transpose is None:
        return None
    split = _maker_of(transpose.inputs[0], "SplitV")
    is_own_kernel = split is not None and split.inputs[0] is op.inputs[op.get_attr("N")]
    return (op, transpose.inputs[0]) if is_own_kernel else None


def summed_by_id(lookup_grad: tf.Operation, place: int) -> list[FeatureGrad] | None:
    """What the features in one of the op's `grads` amount to, if that is from `keyed_affine` alone.

    A feature with a key gets its distinct ids, and the sum of the gradients for each.
    """
    if (factors := _factors_of(lookup_grad.inputs[place])) is None:
        return None
    op, kernel = factors
    count, before_relu = op.get_attr("N"), op.outputs[2]
    spans = zip(op.get_attr("key_starts"), op.get_attr("key_widths"), strict=True)
    key_of = {(op.inputs[count + 1 + key].ref(), *span): key for key, span in enumerate(spans)}
    first = sum(each.shape[1] for each in op.inputs[: kernel.value_index])
    first_ids = lookup_grad.get_attr("num_vectors") + lookup_grad.get_attr("num_max")
    features = list(_features_of(lookup_grad, first_ids, place))
    if any(None in f.shape for f in features):
        return None
    grads, start = [], 0
    for f in features:
        key = key_of.get((f.ids.ref(), first + start, f.width)) if f.has_one_row else None
        if key is None:
            grad = times_transposed(before_relu, kernel[start : start + f.width])
            grads.append(FeatureGrad(f.ids, tf.reshape(grad, [-1, *f.shape])))
        else:
            grads.append(FeatureGrad(*op.outputs[_FIRST_KEYS + key :: len(key_of)]))
        start += f.width
    return grads
