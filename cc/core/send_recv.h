#pragma once

#include "cc/core/reducers.h"
#include "cc/core/views.h"

namespace tso {

// One end of every edge: the argument's name, its values, and how many nodes they choose from.
struct Endpoints {
  const char* name;
  Indices index;
  int64_t num_nodes;
};

// Gradients are messages too: they travel the same edges from `dst_index` to `src_index`.
struct Edges {
  Endpoints from;
  Endpoints to;
};

struct SendRecvArgs {
  Edges edges;
  ConstMatrix x;
  Reduction reduction;
  Matrix out;
  int32_t* counts;  // Edges per receiving node, or null.
};

// The gradient of a mean: a sum in which each sender shares its row among its edges.
struct SendSharesArgs {
  Edges edges;
  ConstMatrix x;
  Matrix out;
};

// The gradient of max and min: a sum of those elements at which the two ends' keys are equal.
struct SendMatchingArgs {
  Edges edges;
  ConstMatrix x;
  ConstMatrix sender_keys;
  ConstMatrix receiver_keys;
  Matrix out;
};

}  // namespace tso
