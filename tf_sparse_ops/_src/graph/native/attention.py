"""The raw ops behind fused attention, and their gradients."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradients, gradient_of
from tf_sparse_ops._src.graph import formulas
from tf_sparse_ops._src.graph.native.edge_softmax import edge_softmax
from tf_sparse_ops._src.graph.native.edges import edges_of
from tf_sparse_ops._src.graph.native.messages import send_ue_recv
from tf_sparse_ops._src.graph.specs import Attention, Edges
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.row_sums import summed_by_kernel
from tf_sparse_ops._src.stock.segments import numbers
from tf_sparse_ops._src.tensors import num_rows

_REQUIRED, _OPTIONAL = Attention._fields[:3], Attention._fields[3:]
_UNFUSED = formulas.Primitives(
    take=lambda rows, index: summed_by_kernel(
        rows, index, numbers(num_rows(index)), num_rows(index)
    ),
    sums=lambda rows, index, size: summed_by_kernel(rows, numbers(num_rows(index)), index, size),
    softmax=lambda scores, index, size: edge_softmax(scores, size, index, [])[0],
)


def attend(
    edges: Edges, inputs: Attention, self_loops: bool, with_shares: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """The output and, if asked for, each message's shares."""
    output, _, shares = raw_ops.tso_graph_attention(
        with_shares=with_shares, **_arguments(edges, inputs, self_loops)
    )
    return output, shares


def _arguments(edges: Edges, inputs: Attention, self_loops: bool) -> dict[str, Any]:
    given = inputs._asdict()
    lists = {name: [] if given[name] is None else [given[name]] for name in _OPTIONAL}
    return given | lists | edges._asdict() | {"self_loops": self_loops}


def _call_of(op: tf.Operation) -> tuple[Edges, Attention, bool]:
    counts, rest = [op.get_attr(f"N{name}") for name in _OPTIONAL], iter(op.inputs[3:])
    inputs = Attention(*op.inputs[:3], *(next(rest) if count else None for count in counts))
    return edges_of(op, len(_REQUIRED) + sum(counts)), inputs, op.get_attr("self_loops")


def _differentiable(inputs: Attention) -> list[tf.Tensor]:
    """They are the first inputs of both ops."""
    return [each for each in inputs._replace(keep=None) if each is not None]


def _or_zeros(grads: Sequence[tf.Tensor | None], like: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.zeros_like(x) if grad is None else grad for grad, x in zip(grads, like, strict=True)]


def _sums_of_messages(
    edges: Edges, terms: tf.Tensor, inputs: Attention, self_loops: bool
) -> tf.Tensor:
    """At each destination, through the groups that the edges have already."""
    count, size = tf.shape(edges.dst_index)[0], num_rows(inputs.query)
    ones = tf.ones(tf.shape(inputs.value)[:2], terms.dtype)[..., None]
    sums = send_ue_recv(edges, ones, "mul", terms[:count], size, "sum", False)[..., 0]
    return sums + terms[count:] if self_loops else sums


@gradient_of("Tso>GraphAttention")
def _attention_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> Gradients:
    (edges, inputs, self_loops), (output, log_sums, shares) = _call_of(op), op.outputs
    (grad,), of_shares = _or_zeros(upstream[:1], [output]), []
    if op.get_attr("with_shares") and upstream[2] is not None:
        of_shares = [
            upstream[2],
            _sums_of_messages(edges, shares * upstream[2], inputs, self_loops),
        ]
    grads = raw_ops.tso_graph_attention_grad(
        output=output,
        log_sums=log_sums,
        grad=grad,
        of_shares=of_shares,
        **_arguments(edges, inputs, self_loops),
    )
    return list(tf.nest.flatten(tuple(grads)))


@gradient_of("Tso>GraphAttentionGrad")
def _attention_grad_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> Gradients:
    """Through the unfused form, which works out again all that the forward op handed on."""
    edges, inputs, self_loops = _call_of(op)
    grad_place = len(op.inputs) - op.get_attr("Nof_shares") - 1
    # A tape cannot tell apart the roles of one tensor that is given twice.
    inputs = Attention(*(None if each is None else tf.identity(each) for each in inputs))
    sources, given = _differentiable(inputs), [tf.identity(x) for x in op.inputs[grad_place:][:2]]
    src, dst = tf.cast(edges.src_index, tf.int64), tf.cast(edges.dst_index, tf.int64)
    with tf.GradientTape() as outer:
        outer.watch(sources + given)
        with tf.GradientTape() as inner:
            inner.watch(sources)
            results = formulas.attend(_UNFUSED, inputs, src, dst, self_loops)
        firsts = inner.gradient(list(results[: len(given)]), sources, given)
    seconds = outer.gradient(firsts, sources + given, _or_zeros(upstream, firsts))
    return [
        *seconds[: len(sources)],
        *[None] * (grad_place - len(sources)),
        *seconds[len(sources) :],
    ]
