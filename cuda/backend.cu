#include "cuda/backend.h"

#include "cc/engine/engine.h"
#include "cuda/device.cuh"

namespace tso::cuda {

std::unique_ptr<Backend> MakeBackend(ScratchAllocator& scratch, void* stream) {
  return std::make_unique<engine::Engine<Device>>(scratch, static_cast<cudaStream_t>(stream));
}

}  // namespace tso::cuda
