#include "cc/ops/edges.h"

namespace tso::ops {
namespace {

REGISTER_OP("Tso>SendRecv")
    .Input("x: T")
    .Input("out_size: int64")
    .TSO_EDGES.Output("output: T")
    .Output("dst_count: int32")
    .Attr("T: {half, bfloat16, float, double, int32, int64}")
    .Attr("reduce_op: {'sum', 'mean', 'max', 'min'} = 'sum'")
    .Attr("with_counts: bool = false")
    .Attr("split_ties: bool = false")
    .SetShapeFn([](InferenceContext* c) {
      bool with_counts;
      TF_RETURN_IF_ERROR(c->GetAttr("with_counts", &with_counts));
      c->set_output(1, c->Vector(with_counts ? SizeFrom(c, 1) : c->MakeDim(0)));
      return ReducedShape(c);
    })
    .Doc(R"doc(
Sends a row of `x` along each edge, and reduces the rows that each node receives.

`dst_count` is empty unless `with_counts` is set. Only the gradient reads `split_ties`.
)doc");

REGISTER_OP("Tso>SendRecvMeanGrad")
    .Input("grad: T")
    .Input("num_src: int64")
    .TSO_EDGES.Output("x_grad: T")
    .Attr(kFloatType)
    .SetShapeFn([](InferenceContext* c) { return ReducedShape(c); })
    .Doc(R"doc(
The gradient of Tso>SendRecv's mean.

Each sender gets its receivers' rows of `grad`, each divided by that receiver's count of edges.
)doc");

REGISTER_OP("Tso>SendRecvExtremeGrad")
    .Input("grad: T")
    .Input("x: T")
    .Input("result: T")
    .TSO_EDGES.Output("x_grad: T")
    .Attr(kFloatType)
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->input(1));
      return absl::OkStatus();
    })
    .Doc(R"doc(
The gradient of Tso>SendRecv's max or min.

It sums `grad[dst]` into `src` wherever `x[src] == result[dst]`.
)doc");

}  // namespace
}  // namespace tso::ops
