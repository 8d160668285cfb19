#include "cc/ops/edges.h"

namespace tso::ops {

REGISTER_OP("Tso>Propagate")
    .Input("x: T")
    .TSO_EDGES.Output("output: T")
    .Attr("T: {float, double}")
    .Attr("self_loops: bool")
    .Attr("transposed: bool")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape)
    .Doc(R"doc(
Multiplies `x` by the adjacency matrix as GCN normalises it, or by its transpose.

Both ends choose among the rows of `x`. With `self_loops`, each node has exactly one loop.
)doc");

}  // namespace tso::ops
