#include "cc/ops/shapes.h"

namespace tso::ops {

REGISTER_OP("Tso>GrowRows")
    .Input("var: N * resource")
    .Input("sizes: int64")
    .Attr("N: int >= 1")
    .Attr("T: {half, bfloat16, float, double, uint8}")
    .Attr("offsets: list(int)")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs)
    .Doc(R"doc(
Adds rows of zeros to each variable that has fewer than its size plus its offset.
)doc");

REGISTER_OP("Tso>GrowSlots")
    .Input("var: N * resource")
    .Input("slots: M * resource")
    .Attr("N: int >= 1")
    .Attr("M: int >= 1")
    .Attr(kFloatType)
    .Attr("Tslots: {float, double}")
    .Attr("var_of: list(int)")
    .Attr("starts: list(float)")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs)
    .Doc(R"doc(
Gives each of an optimizer's slots as many rows as its variable has. New rows hold its start.
)doc");

REGISTER_OP("Tso>RenewRows")
    .Input("var: N * resource")
    .Input("fresh: N * int64")
    .Input("samples: N * T")
    .Attr("N: int >= 1")
    .Attr(kFloatType)
    .Attr("first_rows: list(int)")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs)
    .Doc(R"doc(
Gives some rows of each variable new values, drawn from its sample by a hash of their keys.

`fresh` has a row and a key for each. A variable is the shard of its table that starts at its first
row, and ignores the rows of other shards.
)doc");

}  // namespace tso::ops
