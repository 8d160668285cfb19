#include "cc/ops/shapes.h"

namespace tso::ops {

REGISTER_OP("Tso>Affine")
    .Input("x: N * float")
    .Input("kernel: N * float")
    .Input("bias: num_biases * float")
    .Output("output: float")
    .Attr("N: int >= 1")
    .Attr("num_biases: int >= 0")
    .Attr("relu: bool")
    .SetShapeFn([](InferenceContext* c) {
      int count;
      ShapeHandle x, kernel;
      TF_RETURN_IF_ERROR(c->GetAttr("N", &count));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &x));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(count), 2, &kernel));
      c->set_output(0, c->Matrix(c->Dim(x, 0), c->Dim(kernel, 1)));
      return absl::OkStatus();
    })
    .Doc(R"doc(
A dense layer on several inputs at once.

The output is the sum of each `x [rows, F]` times its `kernel [F, units]`, and of a `bias` if there
is one. With `relu`, negative values become 0.
)doc");

REGISTER_OP("Tso>AffineGrad")
    .Input("x: N * float")
    .Input("grad: float")
    .Output("kernel_grad: N * float")
    .Output("bias_grad: float")
    .Attr("N: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      const int count = c->num_inputs() - 1;
      ShapeHandle x, grad;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(count), 2, &grad));
      for (int i = 0; i < count; ++i) {
        TF_RETURN_IF_ERROR(c->WithRank(c->input(i), 2, &x));
        c->set_output(i, c->Matrix(c->Dim(x, 1), c->Dim(grad, 1)));
      }
      c->set_output(count, c->Vector(c->Dim(grad, 1)));
      return absl::OkStatus();
    })
    .Doc(R"doc(
The gradients of Tso>Affine's kernels and bias.

Each kernel's is its `x` transposed, times `grad`. That of the bias is the sum of the rows of
`grad`.
)doc");

}  // namespace tso::ops
