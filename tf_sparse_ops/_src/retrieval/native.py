"""The softmax loss, the search and sequence attention as our kernels, and their gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradients, gradient_of, text_attr
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.retrieval import formulas
from tf_sparse_ops._src.row_sums import summed_by_kernel
from tf_sparse_ops._src.stock.segments import numbers
from tf_sparse_ops._src.tensors import num_rows


def softmax_loss(
    queries: tf.Tensor,
    items: tf.Tensor,
    log_q: list[tf.Tensor],
    targets: tf.Tensor,
    item_ids: list[tf.Tensor],
) -> tf.Tensor:
    return raw_ops.tso_softmax_loss(queries, items, log_q, targets, item_ids)[0]


def top_k(
    queries: tf.Tensor, items: tf.Tensor, k: int, excluded_for: tf.Tensor, excluded: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    scores, indices = raw_ops.tso_top_k(queries, items, k, excluded_for, excluded)
    return scores, indices


def sequence_attention(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    row_splits: tf.Tensor,
    scale: tf.Tensor,
    *,
    causal: bool,
    activation: str,
) -> tf.Tensor:
    return raw_ops.tso_sequence_attention(query, key, value, row_splits, scale, causal, activation)[
        0
    ]


def _softmax_inputs(op: tf.Operation) -> list[Any]:
    queries, items, *rest = op.inputs
    log_q = [rest.pop(0) for _ in range(op.get_attr("Nlog_q"))]
    return [queries, items, log_q, rest[0], rest[1 : 1 + op.get_attr("Nitem_ids")]]


def _mode_of(op: tf.Operation) -> dict[str, Any]:
    return {"causal": op.get_attr("causal"), "activation": text_attr(op, "activation")}


def _or_zeros(grad: tf.Tensor | None, like: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(like) if grad is None else grad


@gradient_of("Tso>SoftmaxLoss")
def _loss_gradient(op: tf.Operation, grad: tf.Tensor | None, _: tf.Tensor | None) -> Gradients:
    grad = _or_zeros(grad, op.outputs[0])
    grads = raw_ops.tso_softmax_loss_grad(*_softmax_inputs(op), *op.outputs, grad)
    return list(tf.nest.flatten(tuple(grads)))


@gradient_of("Tso>SequenceAttention")
def _attention_gradient(op: tf.Operation, grad: tf.Tensor | None, _: tf.Tensor | None) -> Gradients:
    grad = _or_zeros(grad, op.outputs[0])
    return list(raw_ops.tso_sequence_attention_grad(*op.inputs, *op.outputs, grad, **_mode_of(op)))


@gradient_of("Tso>TopK")
def _top_k_gradient(op: tf.Operation, grad: tf.Tensor | None, _: tf.Tensor | None) -> Gradients:
    (queries, items), (scores, indices) = op.inputs[:2], op.outputs
    found = tf.where(indices >= 0)
    owners, rows = found[:, 0], tf.gather_nd(indices, found)
    weights = tf.gather_nd(_or_zeros(grad, scores), found)[:, None]
    pairs = numbers(num_rows(found))

    def sent(source: tf.Tensor, start: tf.Tensor, end: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        terms = weights * summed_by_kernel(source, start, pairs, num_rows(found))
        return summed_by_kernel(terms, pairs, end, num_rows(like))

    return [sent(items, rows, owners, queries), sent(queries, owners, rows, items)]


def _through_formula(
    op: tf.Operation, formula: Callable[..., tf.Tensor], upstream: Sequence[tf.Tensor | None]
) -> Gradients:
    """For a gradient op, whose outputs match its first inputs, and whose last input is `grad`."""
    # A tape cannot tell apart the roles of one tensor that is given twice.
    *sources, grad = (tf.identity(x) for x in (*op.inputs[: len(upstream)], op.inputs[-1]))
    with tf.GradientTape() as outer:
        outer.watch([*sources, grad])
        with tf.GradientTape() as inner:
            inner.watch(sources)
            result = formula(*sources)
        firsts = [tf.convert_to_tensor(each) for each in inner.gradient(result, sources, grad)]
    weights = [_or_zeros(*pair) for pair in zip(upstream, firsts, strict=True)]
    *of_sources, of_grad = outer.gradient(firsts, [*sources, grad], weights)
    return [*of_sources, *[None] * (len(op.inputs) - len(sources) - 1), of_grad]


@gradient_of("Tso>SoftmaxLossGrad")
def _loss_grad_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> Gradients:
    _, items, _, targets, item_ids = _softmax_inputs(op)
    ids = item_ids[0] if item_ids else numbers(num_rows(items))

    def formula(queries: tf.Tensor, items: tf.Tensor, *log_q: tf.Tensor) -> tf.Tensor:
        shifts = log_q[0] if log_q else tf.zeros_like(ids, items.dtype)
        return formulas.softmax_loss(queries, items, shifts, targets, ids)

    return _through_formula(op, formula, upstream)


@gradient_of("Tso>SequenceAttentionGrad")
def _attention_grad_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> Gradients:
    def formula(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
        scaled = query * tf.cast(op.inputs[4], query.dtype)
        return formulas.sequence_attention(scaled, key, value, op.inputs[3], **_mode_of(op))

    return _through_formula(op, formula, upstream)
