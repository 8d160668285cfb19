// The values of rows that a dynamic table has just added, or given to a new id.
#pragma once

#include <vector>

#include "cc/core/hashing.h"
#include "cc/core/views.h"

namespace tso {

// A row's values depend on its key alone, so not on which row or which machine an id has got.
struct FreshRow {
  int64_t row, key;
};

inline constexpr uint64_t kFreshValueSeed = 4;

// Each value is drawn from the sample's column, or from its only one.
struct RenewedRows {
  Matrix variable;
  int64_t first_row;  // Of the variable in its table. It ignores the rows of other shards.
  const FreshRow* fresh;
  int64_t count;
  ConstMatrix sample;
};

// The variables have one type.
struct RenewRowsArgs {
  std::vector<RenewedRows> variables;
};

struct FillArgs {
  Matrix rows;
  double value;
};

}  // namespace tso
