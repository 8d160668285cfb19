// Random parts of a graph. A draw depends on the seed and on its own place alone.
#pragma once

#include <functional>
#include <vector>

#include "cc/core/edges.h"
#include "cc/core/hashing.h"

namespace tso {

// SplitMix64, as a tree: each number gives a stream of its own.
struct Draws {
  uint64_t state;

  Draws Branch(uint64_t number) const {
    return {Scramble(state + (number + 1) * 0x9E3779B97F4A7C15)};
  }
  int64_t Below(uint64_t number, uint64_t end) const {
    return __uint128_t{Branch(number).state} * end >> 64;
  }
};

// A hop's edges, with their ends as places among the nodes.
struct SampledEdges {
  int64_t* src;
  int64_t* dst;
  int64_t* numbers;
};

// The edges from one type of node to another.
struct Relation {
  Endpoints to;
  int src_type, dst_type;
  Indices excluded;
};

struct NodeType {
  int64_t num_nodes;
  Indices seeds;
};

// Only what a sample reads of the graph is checked, so the cost does not depend on its size.
struct SampleNeighborsArgs {
  std::vector<NodeType> types;
  std::vector<Relation> relations;
  std::vector<int64_t> fanouts;  // -1 takes all.
  Draws draws;
  int64_t* nodes_after_hop;  // For each hop and type.
  std::function<SampledEdges(int hop, int relation, int64_t count)> allocate_edges;
  std::function<int64_t*(int type, int64_t count)> allocate_nodes;

  bool latest = false;  // Takes a node's last edges, in place of random ones.
  // In time, each seed has a tree of its own, which sees only the edges below some number. `before`
  // has those for each seed and relation, and a root is a node's seed. Seeds count through all
  // types.
  bool in_time = false;
  const int64_t* before = nullptr;
  std::function<int64_t*(int type, int64_t count)> allocate_roots = nullptr;
};

struct SampleNonEdgesArgs {
  Edges edges;
  bool avoids_loops;
  Draws draws;
  int64_t count;
  int64_t* src;
  int64_t* dst;
};

}  // namespace tso
