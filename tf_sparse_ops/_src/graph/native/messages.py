"""The two raw ops behind `send_ue_recv` and `send_uv`, and their gradients.

One combines nodes with edges and reduces at nodes; the other combines nodes with nodes and writes
to edges. The gradients of each are made of the two, to any order.

Node data is `[nodes, columns, span]` and edge data `[edges, columns]`. Only edge data may be of a
half type: node data is small, so it is widened first, and everything is rounded once.
"""

from typing import Any, NamedTuple, Self

import tensorflow as tf

from tf_sparse_ops._src.compat.tracing import needs_gradient
from tf_sparse_ops._src.gradients import Gradients, gradient_of, text_attr
from tf_sparse_ops._src.graph.native.edges import edges_of, in_degrees
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.library import raw_ops
from tf_sparse_ops._src.tensors import Size, num_rows


def send_ue_recv(
    edges: Edges,
    x: tf.Tensor,
    message_op: str,
    y: tf.Tensor,
    size: Size,
    reduce_op: str,
    split_ties: bool,
) -> tf.Tensor:
    messages = _Messages(edges)
    return messages.reduce(x, message_op, y, size, reduce_op=reduce_op, split_ties=split_ties)


def send_uv(
    edges: Edges, x: tf.Tensor, message_op: str, y: tf.Tensor, dtype: tf.DType
) -> tf.Tensor:
    return _Messages(edges).per_edge(x, message_op, y, dtype)


class _Messages(NamedTuple):
    edges: Edges
    winners: tuple[tf.Tensor, ...] = ()
    """None, or the `x`, `y` and result of a max or min. Then only its winning elements count."""
    winners_op: str = "add"

    @classmethod
    def of(cls, op: tf.Operation, first_input: int) -> Self:
        winners = op.inputs[len(op.inputs) - len(op.get_attr("Twinners")) :]
        return cls(edges_of(op, first_input), tuple(winners), text_attr(op, "winners_op"))

    def reduce(self, x: tf.Tensor, op: str, y: tf.Tensor, size: Size, **options: Any) -> tf.Tensor:
        return raw_ops.tso_send_ue_recv(
            x, size, y, *self.edges, self.winners, op, winners_op=self.winners_op, **options
        )

    def per_edge(self, x: tf.Tensor, op: str, y: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return raw_ops.tso_send_uv(
            x, y, *self.edges, self.winners, T=dtype, message_op=op, winners_op=self.winners_op
        )


@gradient_of("Tso>SendUeRecv")
def _reduce_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    x, _, y = op.inputs[:3]
    messages, backward = _Messages.of(op, 3), op.get_attr("reversed")
    message_op, reduce_op = text_attr(op, "message_op"), text_attr(op, "reduce_op")
    if reduce_op == "mean":
        degrees = in_degrees(messages.edges, num_rows(x), num_rows(grad))
        grad /= tf.maximum(tf.cast(degrees, grad.dtype), 1)[:, None, None]
    elif reduce_op != "sum":
        messages = _Messages(messages.edges, (x, y, op.outputs[0]), message_op)
        if op.get_attr("split_ties"):
            ties = messages.reduce(tf.ones_like(x), "left", y, num_rows(grad))
            grad /= tf.maximum(tf.stop_gradient(ties), 1)

    x_grad = y_grad = None
    if message_op != "right" and needs_gradient(op, 0):
        derivative = message_op if message_op in ("mul", "div") else "left"
        x_grad = messages.reduce(grad, derivative, y, num_rows(x), reversed=not backward)
    if message_op != "left" and needs_gradient(op, 2):
        y_grad = _edge_data_gradient(messages, x, message_op, y, grad, backward)
    return [x_grad, None, y_grad]


def _edge_data_gradient(
    messages: _Messages,
    x: tf.Tensor,
    message_op: str,
    y: tf.Tensor,
    grad: tf.Tensor,
    backward: bool,
) -> tf.Tensor:
    if message_op in ("sub", "div"):
        grad = -grad
    at_src, at_dst = (grad, x) if backward else (x, grad)
    if message_op == "mul":
        return messages.per_edge(at_src, "mul", at_dst, y.dtype)
    if message_op != "div":
        return messages.per_edge(at_src, "left" if backward else "right", at_dst, y.dtype)
    wide = messages._replace(winners=tuple(tf.cast(key, x.dtype) for key in messages.winners))
    divisor = tf.cast(y, x.dtype)
    return tf.cast(wide.per_edge(at_src, "mul", at_dst, x.dtype) / divisor / divisor, y.dtype)


@gradient_of("Tso>SendUv")
def _per_edge_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    x, y = op.inputs[:2]
    messages, message_op = _Messages.of(op, 2), text_attr(op, "message_op")
    derivative = "mul" if message_op in ("mul", "div") else "right"
    if message_op == "div":
        # A zero at a node that no edge reaches must not turn into NaN.
        reached = in_degrees(messages.edges, num_rows(x), num_rows(y))[:, None, None] > 0
        y = 1 / tf.where(reached, y, tf.ones_like(y))

    x_grad = y_grad = None
    if message_op != "right" and needs_gradient(op, 0):
        x_grad = messages.reduce(y, derivative, grad, num_rows(x), reversed=True)
    if message_op != "left" and needs_gradient(op, 1):
        y_grad = messages.reduce(x, derivative, grad, num_rows(y))
        if message_op in ("sub", "div"):
            y_grad = -y_grad * y * y if message_op == "div" else -y_grad
    return [x_grad, y_grad]
