#pragma once

#include <memory>

#include "cc/core/backend.h"

namespace tensorflow {
class OpKernelContext;
class Tensor;
}  // namespace tensorflow

namespace tso::kernels {

bool OnGpu(tensorflow::OpKernelContext* context);

// The back end for the device that the op was placed on.
std::unique_ptr<Backend> MakeBackend(tensorflow::OpKernelContext* context,
                                     ScratchAllocator& scratch);

// Makes the first write to a tensor that was just allocated cheaper, where the device has a way.
void PrepareToFill(tensorflow::OpKernelContext* context, const tensorflow::Tensor& fresh);

// Likewise for reading the rows of a variable in no order. This may take as long as a copy.
void PrepareForRandomReads(tensorflow::OpKernelContext* context, const tensorflow::Tensor& table);

}  // namespace tso::kernels
