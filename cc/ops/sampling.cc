#include "cc/ops/edges.h"

namespace tso::ops {
namespace {

REGISTER_OP("Tso>SampleNeighbors")
    .TSO_END(dst)
    .Input("seeds: int64")
    .Input("exclude_edges: int64")
    .Input("seed: int64")
    .Attr("fanouts: list(int)")
    .Attr("hops: int >= 1")
    .Output("nodes: int64")
    .Output("nodes_after_hop: int64")
    .Output("src: hops * int64")
    .Output("dst: hops * int64")
    .Output("edges: hops * int64")
    .SetShapeFn([](InferenceContext* c) {
      for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->Vector(c->UnknownDim()));
      c->set_output(1, c->Vector((c->num_outputs() - 2) / 3));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Draws some of each node's incoming edges, hop by hop from the seeds.

The graph is square. Each hop's edges are given by their ends, as places in `nodes`, and by their
own numbers.
)doc");

REGISTER_OP("Tso>SampleNonEdges")
    .Input("count: int64")
    .Input("seed: int64")
    .TSO_EDGES.Output("src: int64")
    .Output("dst: int64")
    .Attr("loops: bool = false")
    .SetShapeFn([](InferenceContext* c) {
      for (int i : {0, 1}) c->set_output(i, c->Vector(SizeFrom(c, 0)));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Draws pairs of nodes that no edge joins, uniformly and independently.

In a square graph, none is a loop unless `loops` is set.
)doc");

}  // namespace
}  // namespace tso::ops
