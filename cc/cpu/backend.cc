#include "cc/cpu/backend.h"

#include "cc/cpu/device.h"

namespace tso::cpu {

std::unique_ptr<Backend> MakeBackend(ScratchAllocator& scratch,
                                     std::unique_ptr<ThreadPool> threads) {
  return std::make_unique<Device>(scratch, std::move(threads));
}

}  // namespace tso::cpu
