// What the definitions of the graph ops share.
#pragma once

#include "cc/ops/shapes.h"

// An end's groups are none, or its `starts`, `edges` and `neighbours` from Tso>GroupEdges.
#define TSO_END(end)                             \
  Input(#end "_index: T" #end)                   \
      .Input(#end "_groups: N" #end " * uint32") \
      .Attr("T" #end ": {int32, int64, uint32}") \
      .Attr("N" #end ": int >= 0")

#define TSO_EDGES TSO_END(src).TSO_END(dst)

namespace tso::ops {

// The size in an input of shape [] or [1], if it is a constant that the kernel will accept.
inline DimensionHandle SizeFrom(InferenceContext* c, int input) {
  const tensorflow::Tensor* size = c->input_tensor(input);
  if (!size || size->dtype() != tensorflow::DT_INT64 || size->NumElements() != 1) {
    return c->UnknownDim();
  }
  return c->MakeDim(std::max<int64_t>(size->flat<int64_t>()(0), InferenceContext::kUnknownDim));
}

// For an op whose first input is data, and whose second is the number of rows in its result.
inline absl::Status ReducedShape(InferenceContext* c, int output = 0) {
  ShapeHandle out;
  TF_RETURN_IF_ERROR(WithRows(c, 0, SizeFrom(c, 1), &out));
  c->set_output(output, out);
  return absl::OkStatus();
}

}  // namespace tso::ops
