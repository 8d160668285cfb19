#pragma once

#include <functional>

namespace tso::cpu {

class ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  virtual int size() const = 0;

  // Calls `work(0)` to `work(workers - 1)`, side by side if it can, and waits for them all.
  virtual void Run(int workers, const std::function<void(int worker)>& work) = 0;
};

}  // namespace tso::cpu
