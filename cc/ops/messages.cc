// Node data is `[nodes, columns, span]` and edge data `[edges, columns]`. `winners` is empty, or is
// `[x, y, result]`: then only elements at which `x[src] winners_op y[edge] == result[dst]` count.
#include "cc/ops/edges.h"

namespace tso::ops {
namespace {

#define TSO_MESSAGES                                                     \
  TSO_EDGES.Input("winners: Twinners")                                   \
      .Attr("Twinners: list({half, bfloat16, float, double}) >= 0")      \
      .Attr(kFloatType)                                                  \
      .Attr("Tnode: {float, double}")                                    \
      .Attr("message_op: {'add', 'sub', 'mul', 'div', 'left', 'right'}") \
      .Attr("winners_op: {'add', 'sub', 'mul', 'div', 'left', 'right'} = 'add'")

REGISTER_OP("Tso>SendUeRecv")
    .Input("x: Tnode")
    .Input("out_size: int64")
    .Input("y: T")
    .TSO_MESSAGES.Output("output: Tnode")
    .Attr("reduce_op: {'sum', 'mean', 'max', 'min'} = 'sum'")
    .Attr("reversed: bool = false")
    .Attr("split_ties: bool = false")
    .SetShapeFn([](InferenceContext* c) { return ReducedShape(c); })
    .Doc(R"doc(
Reduces messages that are made of a node's and an edge's data.

It reduces `x[src] message_op y[edge]` at dst, or when reversed `x[dst] message_op y[edge]` at src.
Only the gradient reads `split_ties`.
)doc");

REGISTER_OP("Tso>SendUv")
    .Input("x: Tnode")
    .Input("y: Tnode")
    .TSO_MESSAGES.Output("output: T")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle x, src;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 3, &x));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(2), 1, &src));
      c->set_output(0, c->Matrix(c->Dim(src, 0), c->Dim(x, 1)));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Gives each edge `x[src] message_op y[dst]`, summed over each span.
)doc");

}  // namespace
}  // namespace tso::ops
