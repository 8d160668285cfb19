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
own numbers. SavedModels of 0.2 hold this op, which is one case of Tso>SampleRelations.
)doc");

REGISTER_OP("Tso>SampleRelations")
    .Input("dst_index: relations * uint32")
    .Input("starts: relations * uint32")
    .Input("edge_numbers: relations * uint32")
    .Input("neighbours: relations * uint32")
    .Input("exclude_edges: relations * int64")
    .Input("seeds: types * int64")
    .Input("num_nodes: int64")
    .Input("before: Nbefore * int64")
    .Input("seed: int64")
    .Attr("relations: int >= 1")
    .Attr("types: int >= 1")
    .Attr("Nbefore: int >= 0")
    .Attr("src_types: list(int)")
    .Attr("dst_types: list(int)")
    .Attr("fanouts: list(int)")
    .Attr("latest: bool")
    .Attr("lists: int >= 1")
    .Output("nodes_after_hop: int64")
    .Output("nodes: types * int64")
    .Output("roots: types * int64")
    .Output("src: lists * int64")
    .Output("dst: lists * int64")
    .Output("edges: lists * int64")
    .SetShapeFn([](InferenceContext* c) {
      for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->Vector(c->UnknownDim()));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Draws some of each node's incoming edges in each relation, hop by hop from the seeds.

There is a list of edges for each hop and relation, with their ends as places in their types'
`nodes`. `before` is `[seeds, relations]`. With it, each seed has a tree of its own, which sees only
the edges below those numbers, and `roots` gives each node's seed.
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
