// The inputs that every graph op has: two index lists, and perhaps a Graph's groups of them.
#pragma once

#include "cc/core/edges.h"
#include "cc/core/reducers.h"
#include "cc/kernels/kernel.h"

namespace tso::kernels {

inline Reduction ReductionAttr(Construction* c) {
  return ChoiceAttr<Reduction>(c, "reduce_op", {"sum", "mean", "max", "min"});
}

Endpoints ReadDestinations(const Call& call, int64_t num_dst);
Edges ReadEdges(const Call& call, int64_t num_src, int64_t num_dst);

}  // namespace tso::kernels
