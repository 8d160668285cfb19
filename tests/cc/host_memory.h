// Memory for the rigs that run on the host.
#pragma once

#include <cstring>
#include <new>
#include <vector>

#include "tests/cc/rig.h"

namespace tso::testing {

// Of the exact size, so that AddressSanitizer sees any step past the end.
inline std::shared_ptr<char> AllocateAligned(int64_t bytes) {
  constexpr std::align_val_t kAlignment{64};
  return {static_cast<char*>(operator new(bytes, kAlignment)),
          [](char* memory) { operator delete(memory, std::align_val_t{kAlignment}); }};
}

// Its memory starts out as nonsense, to expose code that counts on zeros.
class DirtyScratch : public ScratchAllocator {
  void* AllocateBytes(int64_t bytes) override {
    return std::memset(blocks_.emplace_back(AllocateAligned(bytes)).get(), 0xAB, bytes);
  }

  std::vector<std::shared_ptr<char>> blocks_;
};

}  // namespace tso::testing
