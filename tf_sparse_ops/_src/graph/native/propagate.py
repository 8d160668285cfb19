"""The raw op behind GCN's normalised sum, which is its own gradient."""

import tensorflow as tf

from tf_sparse_ops._src.gradients import Gradients, gradient_of
from tf_sparse_ops._src.graph.native.edges import edges_of
from tf_sparse_ops._src.graph.specs import Edges
from tf_sparse_ops._src.library import raw_ops


def propagate(edges: Edges, x: tf.Tensor, self_loops: bool) -> tf.Tensor:
    return raw_ops.tso_propagate(x, *edges, self_loops=self_loops, transposed=False)


@gradient_of("Tso>Propagate")
def _propagate_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    options = {"self_loops": op.get_attr("self_loops"), "transposed": not op.get_attr("transposed")}
    return [raw_ops.tso_propagate(grad, *edges_of(op, 1), **options)]
