#pragma once

#include "cc/core/edges.h"

namespace tso {

// All matrices here are float32, or all are float64.
struct EdgeSoftmaxArgs {
  Endpoints to;
  ConstMatrix scores;
  Matrix out;
  Matrix log_sums;  // For each node, the logarithm of what its edges were divided by.
};

struct EdgeSoftmaxGradArgs {
  Endpoints to;
  ConstMatrix shares;  // The forward pass's `out`.
  ConstMatrix grad;
  ConstMatrix log_sums_grad;
  Matrix out;
};

}  // namespace tso
