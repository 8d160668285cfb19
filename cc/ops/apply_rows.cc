#include "cc/ops/shapes.h"
#include "cc/ops/updates.h"

namespace tso::ops {

REGISTER_OP("Tso>ApplyRows")
    .Input("var: N * resource")
    .Input("slots: M * resource")
    .Input("grad: N * Tgrad")
    .Input("indices: Tindices")
    .TSO_RULE.Attr(kFloatType)
    .Attr("Tgrad: {half, bfloat16, float, double}")
    .Attr("Tindices: list({int32, int64}) >= 0")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs)
    .Doc(R"doc(
Takes one step of an optimizer's `rule` on each `var`, in place.

It steps the rows that the variable's `indices` name, with repeats summed first, or without any
indices every row. A scalar is one row. `grad` has the type of `var`, or is float32 for a half type,
like `slots`, which lists each variable's in turn.
)doc");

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
    .SetShapeFn(tensorflow::shape_inference::NoOutputs)
    .Doc(R"doc(
Takes one step of FTRL-Proximal on the rows that `indices` names, in place.

Repeated rows are summed first. Other rows of `var`, `accum` and `linear` keep their bits.
)doc");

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
    .SetShapeFn(tensorflow::shape_inference::NoOutputs)
    .Doc(R"doc(
Takes one step of row-wise Adagrad, in place.

Only SavedModels of 0.1.0 hold this op. `accum` is float32, with one element for each row.
)doc");

}  // namespace tso::ops
