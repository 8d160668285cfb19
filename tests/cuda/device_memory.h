// What both rigs of the CUDA kernels need from tests/cuda/device_memory.cc.
#pragma once

#include <cuda_runtime.h>

namespace tso::testing {

void ExpectSuccess(cudaError_t status);

// Sends to the device what the host may have written through OnHost.
void HandMemoryToDevice();

}  // namespace tso::testing
