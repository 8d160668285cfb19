// Reducing the rows of many matrices at once, which differ in place and in width.
#pragma once

#include <numeric>

#include "cc/core/limits.h"
#include "cc/core/runs.h"

namespace tso {

// What a kernel must know of all the rows before it sees any.
struct RowBounds {
  int64_t max_width = 0;
  int64_t granule = 0;  // Divides every width, and is 1 if a matrix is not aligned to 16 bytes.

  void Cover(int64_t width, const void* matrix) {
    max_width = Max(max_width, width);
    granule = reinterpret_cast<uintptr_t>(matrix) % 16 ? 1 : std::gcd(granule, width);
  }
};

// Entry e of run r stands for the `widths[r]` elements at `rows[e]`, times `weights[e]` if there
// are weights.
struct AddressedRows {
  Runs runs;
  const void* const* rows;
  const uint32_t* widths;
  DType dtype;
  RowBounds bounds;
  const void* weights = nullptr;      // In the Accum type.
  int64_t longest_run = kMaxEntries;  // A bound.
};

// Where each run's sum goes. The type may differ from that of the rows, but not its Accum type.
struct AddressedSums {
  void* const* rows;
  DType dtype;
  const void* divisors = nullptr;  // In the Accum type. One of zero gives zeros.
};

}  // namespace tso
