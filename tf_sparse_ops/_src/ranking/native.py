"""Rank attention as calls of our kernels, and their gradients."""

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import needs_gradient
from tf_sparse_ops._src.library import raw_ops


def rank_attention(
    x: tf.Tensor, table: tf.Tensor, rank_param: tf.Tensor, max_rank: int
) -> tf.Tensor:
    return raw_ops.tso_rank_attention(x, table, rank_param, max_rank=max_rank)


def make_rank_offset(pages: tf.Tensor, ranks: tf.Tensor, max_rank: int) -> tf.Tensor:
    return raw_ops.tso_make_rank_offset(pages, ranks, max_rank=max_rank)


# The three ops are the three partial derivatives of one trilinear form in `x`, `rank_param` and
# `grad`, so the gradients of each are the other two.


@tf.RegisterGradient("Tso>RankAttention")
def _rank_attention_gradient(op: tf.Operation, grad: tf.Tensor) -> list[tf.Tensor | None]:
    x, table, blocks = op.inputs
    return [
        raw_ops.tso_rank_attention_input_grad(grad, table, blocks)
        if needs_gradient(op, 0)
        else None,
        None,
        raw_ops.tso_rank_attention_param_grad(x, table, grad) if needs_gradient(op, 2) else None,
    ]


@tf.RegisterGradient("Tso>RankAttentionInputGrad")
def _input_grad_gradient(op: tf.Operation, x: tf.Tensor) -> list[tf.Tensor | None]:
    grad, table, blocks = op.inputs
    return [
        raw_ops.tso_rank_attention(x, table, blocks),
        None,
        raw_ops.tso_rank_attention_param_grad(x, table, grad),
    ]


@tf.RegisterGradient("Tso>RankAttentionParamGrad")
def _param_grad_gradient(op: tf.Operation, blocks: tf.Tensor) -> list[tf.Tensor | None]:
    x, table, grad = op.inputs
    return [
        raw_ops.tso_rank_attention_input_grad(grad, table, blocks),
        None,
        raw_ops.tso_rank_attention(x, table, blocks),
    ]


tf.no_gradient("Tso>MakeRankOffset")
