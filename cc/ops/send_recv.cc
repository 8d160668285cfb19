#include "cc/ops/shapes.h"

namespace tso::ops {
namespace {

// The size in an input of shape [] or [1], if it is a constant that the kernel will accept.
DimensionHandle SizeFrom(InferenceContext* c, int input) {
  const tensorflow::Tensor* size = c->input_tensor(input);
  if (!size || size->dtype() != tensorflow::DT_INT64 || size->NumElements() != 1) {
    return c->UnknownDim();
  }
  return c->MakeDim(std::max<int64_t>(size->flat<int64_t>()(0), InferenceContext::kUnknownDim));
}

absl::Status MessagesShape(InferenceContext* c) {
  const DimensionHandle rows = SizeFrom(c, 3);
  ShapeHandle out;
  TF_RETURN_IF_ERROR(WithRows(c, 0, rows, &out));
  c->set_output(0, out);
  return absl::OkStatus();
}

#define TSO_EDGES                   \
  Input("src_index: Tsrc")          \
      .Input("dst_index: Tdst")     \
      .Attr("Tsrc: {int32, int64}") \
      .Attr("Tdst: {int32, int64}")

// `dst_count` is empty unless `with_counts`.
REGISTER_OP("Tso>SendRecv")
    .Input("x: T")
    .TSO_EDGES.Input("out_size: int64")
    .Output("output: T")
    .Output("dst_count: int32")
    .Attr("T: {half, bfloat16, float, double, int32, int64}")
    .Attr("reduce_op: {'sum', 'mean', 'max', 'min'}")
    .Attr("with_counts: bool = false")
    .SetShapeFn([](InferenceContext* c) {
      bool with_counts;
      TF_RETURN_IF_ERROR(c->GetAttr("with_counts", &with_counts));
      c->set_output(1, c->Vector(with_counts ? SizeFrom(c, 3) : c->MakeDim(0)));
      return MessagesShape(c);
    });

REGISTER_OP("Tso>SendRecvMeanGrad")
    .Input("grad: T")
    .TSO_EDGES.Input("num_src: int64")
    .Output("x_grad: T")
    .Attr(kFloatType)
    .SetShapeFn(MessagesShape);

// Sums `grad[dst]` into `src` wherever `x[src] == result[dst]`.
REGISTER_OP("Tso>SendRecvExtremeGrad")
    .Input("grad: T")
    .TSO_EDGES.Input("x: T")
    .Input("result: T")
    .Output("x_grad: T")
    .Attr(kFloatType)
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->input(3));
      return absl::OkStatus();
    });

}  // namespace
}  // namespace tso::ops
