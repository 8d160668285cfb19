// Cross-entropy over the dot products of queries and items. Floats are all float32 or all float64.
#pragma once

#include "cc/core/block.h"

namespace tso {

struct SoftmaxInputs {
  ConstMatrix queries, items;
  Indices targets;    // -1 is padding.
  const void* log_q;  // Or null.
  Indices item_ids;   // Without data, an item's id is its row.
};

struct SoftmaxLossArgs {
  SoftmaxInputs in;
  void* losses;
  void* log_sums;  // For each query, the logarithm of the softmax's denominator.
};

struct SoftmaxLossGradArgs {
  SoftmaxInputs in;
  const void *losses, *log_sums, *grad;
  Matrix of_queries, of_items;
  void* of_log_q;  // Null if `log_q` is.
};

// The queries that are not padding. A query's rivals are the items with another id than its target.
template <class A>
struct Contest {
  Block<const A> queries, items;
  const uint32_t* targets;
  const A* log_q;
  Indices item_ids;
  Cuts bands, slabs;  // Of the queries, and of the items.

  TSO_HOST_DEVICE int64_t IdOf(int64_t item) const { return item_ids.data ? item_ids[item] : item; }
  TSO_HOST_DEVICE A LogQ(int64_t item) const { return log_q ? log_q[item] : 0; }
};

// The gradient of a rival's logit is `grad * exp(logit - log_sum)`.
template <class A>
struct ContestGrads {
  const A *grad, *log_sums, *of_target_logits;
  Block<const A> minus_ones;  // One column, by which a product sums the gradient of `log_q`.
  // Zeros to add to. Each slab has its own rows for all queries, and each band for all items.
  Block<A> of_queries, of_items, of_log_q;
};

}  // namespace tso
