// Finds the repeats in a few thousand keys, so that work on a key need be done only once.
#pragma once

#include "cc/core/views.h"

namespace tso::cpu {

// Rows with equal keys, in groups that are numbered in the order of their first rows.
struct KeyGroups {
  static constexpr int64_t kMaxRows = 2048;

  uint16_t* group_of_row;
  uint16_t* first_row;  // Of each group. It has room for as many as there are rows.
  int64_t count = 0;
};

// For `rows` keys from `first` on, at most kMaxRows. The groups depend on those keys alone. Where
// two keys' hashes collide, each row of the later key is a group by itself.
void GroupKeys(Indices keys, int64_t first, int64_t rows, KeyGroups& groups);

}  // namespace tso::cpu
