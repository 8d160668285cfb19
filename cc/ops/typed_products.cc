#include "cc/ops/edges.h"

namespace tso::ops {
namespace {

#define TSO_TYPED_EDGES TSO_EDGES.Input("edge_type: int64").Attr("T: {float, double}")

REGISTER_OP("Tso>TypedProducts")
    .Input("x: T")
    .Input("out_size: int64")
    .Input("kernel: T")
    .TSO_TYPED_EDGES.Attr("transposed: bool")
    .Output("output: T")
    .SetShapeFn([](InferenceContext* c) {
      bool transposed;
      ShapeHandle kernel;
      TF_RETURN_IF_ERROR(c->GetAttr("transposed", &transposed));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(2), 3, &kernel));
      c->set_output(0, c->Matrix(SizeFrom(c, 1), c->Dim(kernel, transposed ? 1 : 2)));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Sums each edge's row of `x`, times `kernel[edge_type]`, at the edge's destination.

`kernel` is `[types, F, units]`. Transposed, the rows travel from `dst_index` to `src_index`,
through the transposed matrices.
)doc");

REGISTER_OP("Tso>TypedProductsKernelGrad")
    .Input("x: T")
    .Input("num_types: int64")
    .Input("grad: T")
    .TSO_TYPED_EDGES.Output("kernel_grad: T")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle x, grad;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &x));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(2), 2, &grad));
      c->set_output(0, c->MakeShape({SizeFrom(c, 1), c->Dim(x, 1), c->Dim(grad, 1)}));
      return absl::OkStatus();
    })
    .Doc(R"doc(
The gradient of Tso>TypedProducts's `kernel`.
)doc");

}  // namespace
}  // namespace tso::ops
