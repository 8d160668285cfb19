#include "cc/ops/shapes.h"

namespace tso::ops {
namespace {

#define TSO_SOFTMAX_INPUTS                  \
  Input("queries: T")                       \
      .Input("items: T")                    \
      .Input("log_q: Nlog_q * T")           \
      .Input("targets: Tindices")           \
      .Input("item_ids: Nitem_ids * int64") \
      .Attr("Nlog_q: int >= 0")             \
      .Attr("Nitem_ids: int >= 0")          \
      .Attr("Tindices: {int32, int64}")     \
      .Attr("T: {float, double}")

#define TSO_SEQUENCE_INPUTS                    \
  Input("query: T")                            \
      .Input("key: T")                         \
      .Input("value: T")                       \
      .Input("row_splits: Tindices")           \
      .Input("scale: double")                  \
      .Attr("causal: bool")                    \
      .Attr("activation: {'softmax', 'silu'}") \
      .Attr("Tindices: {int32, int64}")        \
      .Attr("T: {float, double}")

absl::Status ShapesOfFirstInputs(InferenceContext* c) {
  for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->input(i));
  return absl::OkStatus();
}

REGISTER_OP("Tso>SoftmaxLoss")
    .TSO_SOFTMAX_INPUTS.Output("losses: T")
    .Output("log_sums: T")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle queries;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &queries));
      for (int i : {0, 1}) c->set_output(i, c->Vector(c->Dim(queries, 0)));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Each query's cross-entropy over its dot products with all items, less their `log_q`.

An item that has the id of a query's target, and is not that target, is left out. A target of -1 is
padding. `log_sums` is the log-sum-exp of each query's logits.
)doc");

REGISTER_OP("Tso>SoftmaxLossGrad")
    .TSO_SOFTMAX_INPUTS.Input("losses: T")
    .Input("log_sums: T")
    .Input("grad: T")
    .Output("queries_grad: T")
    .Output("items_grad: T")
    .Output("log_q_grad: Nlog_q * T")
    .SetShapeFn(ShapesOfFirstInputs)
    .Doc(R"doc(
The gradients of Tso>SoftmaxLoss, for which it works the logits out again.
)doc");

REGISTER_OP("Tso>TopK")
    .Input("queries: T")
    .Input("items: T")
    .Input("k: int64")
    .Input("excluded_for: int64")
    .Input("excluded: int64")
    .Output("scores: T")
    .Output("indices: int64")
    .Attr("T: {float, double}")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle queries;
      DimensionHandle k;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &queries));
      TF_RETURN_IF_ERROR(c->MakeDimForScalarInput(2, &k));
      for (int i : {0, 1}) c->set_output(i, c->Matrix(c->Dim(queries, 0), k));
      return absl::OkStatus();
    })
    .Doc(R"doc(
The `k` items whose dot product with each query is highest, best first.

Query `excluded_for[i]` does not get item `excluded[i]`, which may be -1. Of equal scores the lower
index comes first. Places that no item is left for have index -1 and score -inf.
)doc");

REGISTER_OP("Tso>SequenceAttention")
    .TSO_SEQUENCE_INPUTS.Output("output: T")
    .Output("log_sums: T")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle query, value, of_heads;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 3, &query));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(2), 3, &value));
      TF_RETURN_IF_ERROR(c->Merge(c->Matrix(c->Dim(query, 0), c->Dim(query, 1)),
                                  c->Matrix(c->Dim(value, 0), c->Dim(value, 1)), &of_heads));
      c->set_output(0, c->MakeShape({c->Dim(of_heads, 0), c->Dim(of_heads, 1), c->Dim(value, 2)}));
      c->set_output(1, of_heads);
      return absl::OkStatus();
    })
    .Doc(R"doc(
Gives each place a weighted sum of the values of its own sequence.

`log_sums` is the log-sum-exp of each place's scores, or zeros for the activation "silu".
)doc");

REGISTER_OP("Tso>SequenceAttentionGrad")
    .TSO_SEQUENCE_INPUTS.Input("output: T")
    .Input("log_sums: T")
    .Input("grad: T")
    .Output("query_grad: T")
    .Output("key_grad: T")
    .Output("value_grad: T")
    .SetShapeFn(ShapesOfFirstInputs)
    .Doc(R"doc(
The gradients of Tso>SequenceAttention, for which it works the weights out again.
)doc");

}  // namespace
}  // namespace tso::ops
