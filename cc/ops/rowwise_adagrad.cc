#include "cc/ops/shapes.h"

namespace tso::ops {

// `accum` is float32 with one element for each row. A scalar `var` is one row.
REGISTER_OP("Tso>SparseApplyRowwiseAdagrad")
    .Input("var: resource")
    .Input("accum: resource")
    .Input("grad: T")
    .Input("indices: Tindices")
    .Input("lr: double")
    .Input("epsilon: double")
    .Input("key: uint64")
    .Input("counter: uint64")
    .Attr(kFloatType)
    .Attr("Tindices: {int32, int64}")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs);

}  // namespace tso::ops
