// The limits on sizes. Python reads them from the library.
#pragma once

#include <cstdint>

#include "cc/core/errors.h"

namespace tso {

// Grouping works on 32-bit words. Offsets into tensors are always 64-bit.
inline constexpr int64_t kMaxEntries = INT32_MAX;
inline constexpr int64_t kMaxTableRows = UINT32_MAX;
inline constexpr int64_t kMaxRank = 46340;  // Its square is the number of blocks.

inline void CheckLimit(const char* what, int64_t size, int64_t limit = kMaxEntries) {
  Check(size <= limit, what, " = ", size, " passes the limit of ", limit);
}

}  // namespace tso
