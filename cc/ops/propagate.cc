#include "cc/ops/edges.h"

namespace tso::ops {

// As cc/core/propagate.h describes it. Both ends choose among the rows of `x`.
REGISTER_OP("Tso>Propagate")
    .Input("x: T")
    .TSO_EDGES.Output("output: T")
    .Attr("T: {float, double}")
    .Attr("self_loops: bool")
    .Attr("transposed: bool")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

}  // namespace tso::ops
