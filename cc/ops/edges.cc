#include "cc/ops/edges.h"

namespace tso::ops {
namespace {

REGISTER_OP("Tso>GroupEdges")
    .Input("src_index: Tsrc")
    .Input("dst_index: Tdst")
    .Input("num_src: int64")
    .Input("num_dst: int64")
    .Output("src: uint32")
    .Output("src_starts: uint32")
    .Output("src_edges: uint32")
    .Output("src_neighbours: uint32")
    .Output("dst: uint32")
    .Output("dst_starts: uint32")
    .Output("dst_edges: uint32")
    .Output("dst_neighbours: uint32")
    .Attr("Tsrc: {int32, int64}")
    .Attr("Tdst: {int32, int64}")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle edges;
      TF_RETURN_IF_ERROR(c->Merge(c->input(0), c->input(1), &edges));
      TF_RETURN_IF_ERROR(c->WithRank(edges, 1, &edges));
      for (int output = 0; output < 8; ++output) c->set_output(output, edges);
      for (int end : {0, 1}) {
        DimensionHandle starts;
        TF_RETURN_IF_ERROR(c->Add(SizeFrom(c, 2 + end), 1, &starts));
        c->set_output(4 * end + 1, c->Vector(starts));
      }
      return absl::OkStatus();
    })
    .Doc(R"doc(
Checks edges, and sorts them stably by each of their two ends.

For each end it gives the index, where each node's edges start, and in that order the edges' numbers
and their other ends. These are the arrays of a `Graph`.
)doc");

}  // namespace
}  // namespace tso::ops
