#pragma once

#include <memory>
#include <vector>

#include "cc/core/limits.h"

namespace tso {

// Device memory that is aligned to 64 bytes and lives until the op is done.
class ScratchAllocator {
 public:
  virtual ~ScratchAllocator() = default;

  template <class T>
  T* Allocate(int64_t count) {
    CheckLimit("the number of temporary elements", count, INT64_MAX / sizeof(T));
    return static_cast<T*>(blocks_.emplace_back(AllocateBytes(count * sizeof(T))).get());
  }

  // Memory that outlives any Scope, for as long as the caller holds it.
  std::shared_ptr<void> AllocateShared(int64_t bytes) { return AllocateBytes(bytes); }

  // Gives back early whatever was allocated while it lived.
  class Scope {
   public:
    explicit Scope(ScratchAllocator& scratch) : scratch_(scratch), kept_(scratch.blocks_.size()) {}
    ~Scope() { scratch_.blocks_.resize(kept_); }

   private:
    ScratchAllocator& scratch_;
    size_t kept_;
  };

 private:
  virtual std::shared_ptr<void> AllocateBytes(int64_t bytes) = 0;  // Throws if there is no room.

  std::vector<std::shared_ptr<void>> blocks_;
};

}  // namespace tso
