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
    .Input("relu_output: num_relus * float")
    .Input("kernel: num_kernels * float")
    .Output("kernel_grad: N * float")
    .Output("bias_grad: float")
    .Output("x_grad: num_kernels * float")
    .Attr("N: int >= 1")
    .Attr("num_relus: int >= 0 = 0")
    .Attr("num_kernels: int >= 0 = 0")
    .SetShapeFn([](InferenceContext* c) {
      int count;
      ShapeHandle x, grad, kernel;
      TF_RETURN_IF_ERROR(c->GetAttr("N", &count));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(count), 2, &grad));
      for (int i = 0; i < count; ++i) {
        TF_RETURN_IF_ERROR(c->WithRank(c->input(i), 2, &x));
        c->set_output(i, c->Matrix(c->Dim(x, 1), c->Dim(grad, 1)));
      }
      c->set_output(count, c->Vector(c->Dim(grad, 1)));
      for (int i = count + 1; i < c->num_outputs(); ++i) {
        const int input = c->num_inputs() - c->num_outputs() + i;
        TF_RETURN_IF_ERROR(c->WithRank(c->input(input), 2, &kernel));
        c->set_output(i, c->Matrix(c->Dim(grad, 0), c->Dim(kernel, 0)));
      }
      return absl::OkStatus();
    })
    .Doc(R"doc(
The gradients of Tso>Affine.

If `relu_output` is given, `grad` is first made 0 where that is not positive. Each kernel's gradient
is its `x` transposed, times `grad`. That of the bias is the sum of the rows of `grad`. Each `x_grad`
is `grad` times a `kernel` transposed.
)doc");

// Key i is for `key_widths[i]` columns from `key_starts[i]` on, which lie within one `x`.
#define TSO_KEYED_FACTORS                  \
  Input("x: N * float")                    \
      .Input("kernel: float")              \
      .Input("keys: Tkeys")                \
      .Attr("N: int >= 1")                 \
      .Attr("Tkeys: list({int32, int64})") \
      .Attr("key_starts: list(int)")       \
      .Attr("key_widths: list(int)")

absl::Status RowsAndKernel(InferenceContext* c, DimensionHandle* rows, ShapeHandle* kernel) {
  int count;
  ShapeHandle x;
  TF_RETURN_IF_ERROR(c->GetAttr("N", &count));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &x));
  *rows = c->Dim(x, 0);
  return c->WithRank(c->input(count), 2, kernel);
}

REGISTER_OP("Tso>KeyedAffine")
    .TSO_KEYED_FACTORS.Input("bias: num_biases * float")
    .Output("output: float")
    .Attr("num_biases: int >= 0")
    .Attr("relu: bool")
    .SetShapeFn([](InferenceContext* c) {
      DimensionHandle rows;
      ShapeHandle kernel;
      TF_RETURN_IF_ERROR(RowsAndKernel(c, &rows, &kernel));
      c->set_output(0, c->Matrix(rows, c->Dim(kernel, 1)));
      return absl::OkStatus();
    })
    .Doc(R"doc(
A dense layer on the inputs side by side, which multiplies repeated vectors once.

Each of `keys` has a value for each row. Rows with equal keys must be equal in that key's columns,
as looked-up vectors are for equal ids.
)doc");

REGISTER_OP("Tso>KeyedAffineGrad")
    .TSO_KEYED_FACTORS.Input("grad: float")
    .Input("relu_output: num_relus * float")
    .Output("kernel_grad: float")
    .Output("bias_grad: float")
    .Output("before_relu: float")
    .Output("distinct_keys: num_keys * int64")
    .Output("sums: num_keys * float")
    .Attr("num_relus: int >= 0")
    .Attr("num_keys: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      DimensionHandle rows;
      ShapeHandle kernel;
      TF_RETURN_IF_ERROR(RowsAndKernel(c, &rows, &kernel));
      c->set_output(0, kernel);
      c->set_output(1, c->Vector(c->Dim(kernel, 1)));
      c->set_output(2, c->Matrix(rows, c->Dim(kernel, 1)));
      for (int i = 3, keys = (c->num_outputs() - 3) / 2; i < 3 + keys; ++i) {
        c->set_output(i, c->UnknownShapeOfRank(1));
        c->set_output(i + keys, c->UnknownShapeOfRank(2));
      }
      return absl::OkStatus();
    })
    .Doc(R"doc(
The gradients of Tso>KeyedAffine.

`before_relu` is `grad`, made 0 where a `relu_output` is not positive. For each of `keys`, `sums` has
the gradient of its columns, summed over the rows that share one of `distinct_keys`. A key may be
there more than once, each time for some of its rows.
)doc");

}  // namespace tso::ops
