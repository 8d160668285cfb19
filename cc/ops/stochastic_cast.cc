#include "cc/ops/shapes.h"

namespace tso::ops {

constexpr char kTargetType[] = "dtype: {int8, uint8, int16, int32, half, bfloat16}";

REGISTER_OP("Tso>StochasticCast")
    .Input("x: T")
    .Input("key: uint64")
    .Input("counter: uint64")
    .Output("output: dtype")
    .Attr(kFloatType)
    .Attr(kTargetType)
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape)
    .Doc(R"doc(
Rounds each value up or down at random, so that the result is right on average.

`key` and `counter` pick the stream of Philox. Values past the type's range saturate.
)doc");

REGISTER_OP("Tso>NearestCast")
    .Input("x: T")
    .Output("output: dtype")
    .Attr(kFloatType)
    .Attr(kTargetType)
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape)
    .Doc(R"doc(
Rounds to nearest, ties to even, with the stochastic cast's rules at the edges.
)doc");

}  // namespace tso::ops
