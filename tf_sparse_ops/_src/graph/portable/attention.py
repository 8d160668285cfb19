"""Attention, with a row for each edge."""

import tensorflow as tf

from tf_sparse_ops._src.graph import formulas
from tf_sparse_ops._src.graph.portable.edge_softmax import edge_softmax
from tf_sparse_ops._src.graph.portable.edges import checked_ends
from tf_sparse_ops._src.graph.specs import Attention, Edges
from tf_sparse_ops._src.stock.checks import with_shape
from tf_sparse_ops._src.stock.segments import sums, take
from tf_sparse_ops._src.tensors import ensure_shape, num_rows

_STOCK = formulas.Primitives(
    take, sums, softmax=lambda scores, index, size: edge_softmax(scores, size, index, [])[0]
)


def attend(
    edges: Edges, inputs: Attention, self_loops: bool, with_shares: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """The output, and each message's shares."""
    num_src, num_dst = num_rows(inputs.key), num_rows(inputs.query)
    src, dst = checked_ends(edges, num_src, num_dst)
    (_, heads, depth), (_, _, width) = (
        tf.unstack(tf.shape(x, tf.int64), 3) for x in (inputs.query, inputs.value)
    )
    messages = num_rows(src) + (num_dst if self_loops else 0)
    shapes = {
        "key": [num_src, heads, depth],
        "value": [num_src, heads, width],
        "bias": [messages, heads],
        "edge_key": [messages, heads, depth],
        "edge_value": [messages, heads, width],
    }
    given = {name: each for name, each in inputs._asdict().items() if each is not None}
    checked = {
        name: ensure_shape(with_shape(name, given[name], shape), given[name].shape)
        for name, shape in shapes.items()
        if name in given
    }
    output, shares = formulas.attend(_STOCK, inputs._replace(**checked), src, dst, self_loops)
    return ensure_shape(output, inputs.query.shape[:2].concatenate(inputs.value.shape[2:])), shares
