#include "cc/cpu/backend.h"

#include "cc/cpu/device.h"
#include "cc/engine/engine.h"

namespace tso::cpu {

std::unique_ptr<Backend> MakeBackend(ScratchAllocator& scratch,
                                     std::unique_ptr<ThreadPool> threads) {
  return std::make_unique<engine::Engine<Device>>(scratch, std::move(threads));
}

}  // namespace tso::cpu
