// GCN's normalised sum. Scaling the nodes before and after it spares each edge a weight.
// A device supplies CountLoops.
#pragma once

#include <cmath>

#include "cc/core/propagate.h"
#include "cc/engine/edges.h"

namespace tso::engine {

template <class A>
struct NodeScale {
  A scale;
  A extra_loops;  // One, less those among the edges.
};

template <class A, class Device>
const NodeScale<A>* NodeScales(Device& device, const InEdges& in_edges, bool self_loops) {
  const Runs runs = in_edges.runs;
  const uint32_t* loops = self_loops ? CountLoops(device, in_edges) : nullptr;
  return Tabulate<NodeScale<A>>(device, runs.count, [=] TSO_ON_DEVICE(int64_t node) {
    const int64_t extra = loops ? 1 - int64_t{loops[node]} : 0;
    const int64_t degree = runs.Length(node) + extra;
    return NodeScale<A>{degree ? 1 / std::sqrt(A(degree)) : 0, A(extra)};
  });
}

// Sums the scaled rows, adds each node's extra loops, and scales again. A device may do that at
// once.
template <class A, class Device>
void SumAndScale(Device& device, const Gather& scaled, const NodeScale<A>* nodes, Matrix out) {
  device.Reduce(scaled, Reduction::kSum, out);
  const ConstMatrix own = scaled.table;
  device.ForEachCell(out.rows, out.cols, [=] TSO_ON_DEVICE(int64_t node, int64_t col) {
    const auto [scale, extra] = nodes[node];
    A& sum = out.Row<A>(node)[col];
    sum = scale * (extra == 0 ? sum : sum + extra * own.Row<A>(node)[col]);
  });
}

template <class A, class Device>
void Propagate(Device& device, const PropagateArgs& args) {
  const InEdges incoming = GroupByReceiver(device, args.edges);
  const bool are_checked = !args.edges.from.grouped() && !args.edges.to.grouped();
  const InEdges in_edges = !args.transposed ? incoming
                           : are_checked    ? GroupCheckedEdges(device, args.edges.Reversed())
                                            : GroupByReceiver(device, args.edges.Reversed());
  const NodeScale<A>* nodes = NodeScales<A>(device, incoming, args.self_loops);
  const int64_t rows = args.x.rows, cols = args.x.cols;
  const A* x = args.x.Row<A>(0);
  A* scaled = device.scratch().template Allocate<A>(rows * cols);
  device.ForEachCell(rows, cols, [=] TSO_ON_DEVICE(int64_t node, int64_t col) {
    scaled[node * cols + col] = nodes[node].scale * x[node * cols + col];
  });
  SumAndScale(device, Gather{in_edges.runs, in_edges.senders, MatrixOf(scaled, rows, cols)}, nodes,
              args.out);
}

template <class Device>
void Run(Device& device, const PropagateArgs& args) {
  Visit<float, double>(args.x.dtype,
                       [&](auto element) { Propagate<decltype(element)>(device, args); });
}

}  // namespace tso::engine
