// Gives a variable's tensor another number of rows.
#pragma once

#include "cc/kernels/call.h"

namespace tso::kernels {

// The variable must be locked, and its buffer unshared. It keeps its rows, and new ones hold
// `fill`. If there is no memory for that, this throws and leaves the tensor as it was.
void Resize(Call& call, Tensor& tensor, int64_t rows, double fill = 0);

}  // namespace tso::kernels
