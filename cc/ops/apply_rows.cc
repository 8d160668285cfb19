#include "cc/ops/shapes.h"
#include "cc/ops/updates.h"

namespace tso::ops {

// One step of `rule` on each `var`: on the rows that its `indices` name, or without any on every
// row. A scalar is one row. `grad` has the type of `var`, or is float32 for a half type, like
// `slots`, which lists each variable's in turn.
REGISTER_OP("Tso>ApplyRows")
    .Input("var: N * resource")
    .Input("slots: M * resource")
    .Input("grad: N * Tgrad")
    .Input("indices: Tindices")
    .TSO_RULE.Attr(kFloatType)
    .Attr("Tgrad: {half, bfloat16, float, double}")
    .Attr("Tindices: list({int32, int64}) >= 0")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs);

REGISTER_OP("Tso>SparseApplyFtrl")
    .Input("var: resource")
    .Input("accum: resource")
    .Input("linear: resource")
    .Input("grad: T")
    .Input("indices: Tindices")
    .Input("lr: T")
    .Input("l1: T")
    .Input("l2: T")
    .Input("lr_power: T")
    .Input("l2_shrinkage: T")
    .Attr("T: {float, double}")
    .Attr("Tindices: {int32, int64}")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs);

// Only SavedModels of 0.1.0 hold this. `accum` is float32, with one element for each row.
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
