// Products in which each pair of an item and a neighbour picks one block of weights.
#pragma once

#include "cc/core/edges.h"
#include "cc/core/runs.h"

namespace tso {

// The pairs in use, grouped so that those of one run share a block.
struct PairRuns {
  Runs runs;
  const uint32_t* items;
  const uint32_t* neighbours;
  int64_t blocks;
};

// An item sums its neighbours' rows of `x`, each times its block. Transposed, each item sends its
// row back to its neighbours, which is the gradient of `x`.
struct PairProducts {
  ConstMatrix x;
  ConstMatrix blocks;
  bool transposed;
  Matrix out;
};

// The gradient of the blocks.
struct OuterProducts {
  ConstMatrix x;
  ConstMatrix grad;
  Matrix out;
};

// Pairs as edges from the neighbours to the items, whose types are their blocks.
struct TypedEdges {
  Edges edges;
  Indices types;
  int64_t num_types;
};

struct TypedProductsArgs {
  TypedEdges pairs;
  PairProducts products;
};

struct TypedBlocksGradArgs {
  TypedEdges pairs;
  OuterProducts products;
};

}  // namespace tso
