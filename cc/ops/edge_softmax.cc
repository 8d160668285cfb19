#include "cc/ops/edges.h"

namespace tso::ops {
namespace {

// `log_sums` is the log-sum-exp of each node's scores.
REGISTER_OP("Tso>EdgeSoftmax")
    .Input("scores: T")
    .Input("out_size: int64")
    .TSO_END(dst)
    .Output("output: T")
    .Output("log_sums: T")
    .Attr("T: {float, double}")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->input(0));
      return ReducedShape(c, /*output=*/1);
    });

// `shares` is the forward op's `output`.
REGISTER_OP("Tso>EdgeSoftmaxGrad")
    .Input("shares: T")
    .Input("grad: T")
    .Input("log_sums_grad: T")
    .TSO_END(dst)
    .Output("scores_grad: T")
    .Attr("T: {float, double}")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

}  // namespace
}  // namespace tso::ops
