#include "cc/ops/edges.h"

namespace tso::ops {
namespace {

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
    })
    .Doc(R"doc(
Normalises the scores of the edges over each node's incoming ones.

A score of -inf masks its edge. `log_sums` is the log-sum-exp of each node's scores.
)doc");

REGISTER_OP("Tso>EdgeSoftmaxGrad")
    .Input("shares: T")
    .Input("grad: T")
    .Input("log_sums_grad: T")
    .TSO_END(dst)
    .Output("scores_grad: T")
    .Attr("T: {float, double}")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape)
    .Doc(R"doc(
The gradient of Tso>EdgeSoftmax's scores.

`shares` is the forward op's `output`.
)doc");

}  // namespace
}  // namespace tso::ops
