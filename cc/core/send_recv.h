#pragma once

#include "cc/core/edges.h"
#include "cc/core/reducers.h"

namespace tso {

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
