// Graphs for the back-end tests, and a plain loop over their edges.
#pragma once

#include "cc/core/edges.h"
#include "cc/core/reducers.h"
#include "tests/cc/arrays.h"

namespace tso::testing {

inline constexpr Reduction kReductions[] = {Reduction::kSum, Reduction::kMean, Reduction::kMax,
                                            Reduction::kMin};

struct Graph {
  Integers src, dst;
  int64_t num_src, num_dst;
  Array src_array = Array::Of(src, DType::kInt32), dst_array = Array::Of(dst);
  // None, or the EdgeLists of the sources and then the destinations.
  std::vector<Array> lists = {};

  int64_t size() const { return src.size(); }
  Edges forward() const;
  Edges backward() const { return forward().Reversed(); }
};

Graph WithInDegrees(const Integers& degrees, int64_t num_src);

// The same graph, grouped by the back end.
Graph Grouped(Graph graph);

// Reduces `message(edge, col)` at `receivers[edge]`.
Doubles ReduceByLoop(const Integers& receivers, int64_t nodes, int64_t width, Reduction reduction,
                     const std::function<double(int64_t, int64_t)>& message);

}  // namespace tso::testing
