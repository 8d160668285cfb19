#pragma once

#include <memory>

#include "cc/core/backend.h"

namespace tensorflow {
class OpKernelContext;
}

namespace tso::kernels {

// The back end for the device that the op was placed on.
std::unique_ptr<Backend> MakeBackend(tensorflow::OpKernelContext* context,
                                     ScratchAllocator& scratch);

}  // namespace tso::kernels
