#pragma once

#include <sys/mman.h>

#include "cc/core/platform.h"

namespace tso::cpu {

// For memory that is about to be written whole. Faulting a large result in, 4 KB at a time, can
// take longer than computing it. This is only advice, which the system is free to refuse.
inline void AskForHugePages(void* data, int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  const auto address = reinterpret_cast<intptr_t>(data);
  const int64_t begin = RoundUp(address, kHugePage),
                end = (address + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

}  // namespace tso::cpu
