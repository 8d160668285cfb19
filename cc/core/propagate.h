#pragma once

#include "cc/core/edges.h"

namespace tso {

// `D^-1/2 A D^-1/2 x`, or with the transpose of `A`. `D` holds the number of edges into each node.
// With `self_loops`, each node has one loop in place of any among the edges.
struct PropagateArgs {
  Edges edges;
  bool self_loops, transposed;
  ConstMatrix x;  // float32 or float64
  Matrix out;
};

}  // namespace tso
