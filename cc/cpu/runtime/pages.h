#pragma once

#include <sys/mman.h>

#include "cc/core/platform.h"

namespace tso::cpu {

// This is only advice, which the system is free to refuse.
inline void AdviseWholeHugePages(const void* data, int64_t bytes, int advice) {
  constexpr int64_t kHugePage = 2 << 20;
  const auto address = reinterpret_cast<intptr_t>(data);
  const int64_t begin = RoundUp(address, kHugePage),
                end = (address + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, advice);
}

// For memory that is about to be written whole. Faulting a large result in, 4 KB at a time, can
// take longer than computing it.
inline void AskForHugePages(void* data, int64_t bytes) {
  AdviseWholeHugePages(data, bytes, MADV_HUGEPAGE);
}

// For a table that is read at random, where most rows would otherwise miss the TLB too. The system
// copies whatever is not in huge pages yet.
inline void MoveToHugePages(const void* data, int64_t bytes) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE of Linux 6.1, which older headers lack.
  AdviseWholeHugePages(data, bytes, kCollapse);
}

}  // namespace tso::cpu
