#pragma once

#include <memory>

#include "cc/core/backend.h"

namespace tso::cuda {

// All work goes on `stream`, a cudaStream_t. Scratch is given back while kernels may still use it,
// so the allocator must hand it only to later work on the same stream, as TensorFlow's does.
std::unique_ptr<Backend> MakeBackend(ScratchAllocator& scratch, void* stream);

// The newest CUDA that the driver supports, such as 12040, or 0 if there is no driver.
int DriverVersion();

}  // namespace tso::cuda
