// What the op definitions share. Shape functions keep every known size; the kernels, which also
// run where shape functions do not, own the checks and their messages. Inputs that several
// ops share are macros, since nothing else can continue the chain of calls that REGISTER_OP starts.
#pragma once

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tso::ops {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

inline constexpr char kFloatType[] = "T: {half, bfloat16, float, double}";

// The shape of input `input` with another first size.
inline absl::Status WithRows(InferenceContext* c, int input, DimensionHandle rows,
                             ShapeHandle* out) {
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(input), 1, out));
  return c->ReplaceDim(*out, 0, rows, out);
}

}  // namespace tso::ops
