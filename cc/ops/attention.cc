#include "cc/ops/edges.h"

namespace tso::ops {
namespace {

#define TSO_OPTIONAL(name) Input(#name ": N" #name " * T").Attr("N" #name ": int >= 0")

// cc/core/attention.h describes these. The edges must come with the groups of both ends.
#define TSO_ATTENTION                     \
  Input("query: T")                       \
      .Input("key: T")                    \
      .Input("value: T")                  \
      .TSO_OPTIONAL(attention)            \
      .TSO_OPTIONAL(bias)                 \
      .TSO_OPTIONAL(edge_key)             \
      .TSO_OPTIONAL(edge_value)           \
      .TSO_OPTIONAL(keep)                 \
      .TSO_EDGES.Attr("self_loops: bool") \
      .Attr("T: {float, double}")

REGISTER_OP("Tso>GraphAttention")
    .TSO_ATTENTION.Attr("with_shares: bool")
    .Output("output: T")
    .Output("log_sums: T")
    .Output("shares: T")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle query, value;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 3, &query));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(2), 3, &value));
      const DimensionHandle nodes = c->Dim(query, 0), heads = c->Dim(query, 1);
      c->set_output(0, c->MakeShape({nodes, heads, c->Dim(value, 2)}));
      c->set_output(1, c->Matrix(nodes, heads));
      c->set_output(2, c->Matrix(c->UnknownDim(), heads));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Gives each node a sum of its neighbours' values, weighted by a softmax of their scores.

Nothing wider than the heads is kept for an edge. `log_sums` is the log-sum-exp of each node's
scores. `shares` holds the softmax for each message, and has no rows unless `with_shares` is set.
)doc");

REGISTER_OP("Tso>GraphAttentionGrad")
    .TSO_ATTENTION.Input("output: T")
    .Input("log_sums: T")
    .Input("grad: T")
    .TSO_OPTIONAL(of_shares)
    .Output("query_grad: T")
    .Output("key_grad: T")
    .Output("value_grad: T")
    .Output("attention_grad: Nattention * T")
    .Output("bias_grad: Nbias * T")
    .Output("edge_key_grad: Nedge_key * T")
    .Output("edge_value_grad: Nedge_value * T")
    .SetShapeFn([](InferenceContext* c) {
      for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->input(i));
      return absl::OkStatus();
    })
    .Doc(R"doc(
The gradients of Tso>GraphAttention, for which it works the scores out again.

`of_shares` is empty, or holds the gradient of `shares` and its weighted sum at each destination.
)doc");

}  // namespace
}  // namespace tso::ops
