#pragma once

#include <functional>
#include <memory>

#include "cc/core/backend.h"

namespace tso::cpu {

class ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  virtual int size() const = 0;

  // Calls `work(0)` to `work(workers - 1)`, side by side if it can, and waits for them all.
  virtual void Run(int workers, const std::function<void(int worker)>& work) = 0;
};

std::unique_ptr<Backend> MakeBackend(ScratchAllocator& scratch,
                                     std::unique_ptr<ThreadPool> threads);

}  // namespace tso::cpu
