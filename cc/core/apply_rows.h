#pragma once

#include <vector>

#include "cc/core/addressed.h"
#include "cc/core/philox.h"
#include "cc/core/update_rules.h"
#include "cc/core/views.h"

namespace tso {

inline constexpr int kMaxSlots = 3;

// What a step writes, and how.
struct RowUpdate {
  UpdateRule rule;
  RuleSettings settings;
  Matrix var;
  void* slots[kMaxSlots];  // Like `var` in its Accum type, or else one float for each row.
  bool skip_zero_rows = false;
  double decay = 0;    // The share of its value that a row loses before it steps.
  Philox random = {};  // Rounds a half type: element i of `var` takes word i.

  template <class A>
  TSO_HOST_DEVICE A* SlotRow(int slot, int64_t row) const {
    return static_cast<A*>(slots[slot]) + row * var.cols;
  }
  TSO_HOST_DEVICE float& RowState(int64_t row) const { return static_cast<float*>(slots[0])[row]; }
};

inline void CoverState(const RowUpdate& update, RowBounds& bounds) {
  bounds.Cover(update.var.cols, update.var.data);
  for (const void* slot : update.slots) bounds.Cover(update.var.cols, slot);
}

template <class A>
TSO_HOST_DEVICE A Decayed(A var, A decay) {
  return decay == 0 ? var : var - var * decay;  // An infinity times 0 would be NaN.
}

struct ApplyRowsArgs {
  RowUpdate update;
  ConstMatrix grad;  // In the type of `var`, or its Accum type.
  Indices indices;
  bool dense = false;  // Then `grad` has every row, and there are no indices.
};

// The steps differ only in their tensors' places and sizes, and in their random words.
struct ApplyRowsToEachArgs {
  std::vector<ApplyRowsArgs> steps;
};

// What each run of summed gradients steps.
struct RowSteps {
  struct Place {
    uint32_t update, row;
  };

  RowUpdate first;  // On the host, for what all the updates share.
  const RowUpdate* updates;
  const Place* places;
  RowBounds bounds;  // Of the variables and their slots.
};

}  // namespace tso
