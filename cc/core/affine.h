// A dense layer on many rows. A GPU has cuBLAS for this, so only the CPU implements it.
#pragma once

#include <vector>

#include "cc/core/views.h"

namespace tso {

// `out = x[0] @ kernels[0] + x[1] @ kernels[1] + ... + bias`. Everything is float32.
struct AffineArgs {
  std::vector<ConstMatrix> x, kernels;
  const float* bias;  // Or null.
  bool relu;
  Matrix out;
};

struct AffineGradArgs {
  std::vector<ConstMatrix> x;
  ConstMatrix grad;
  std::vector<Matrix> of_kernels;
  float* of_bias;
  const float* relu_output = nullptr;  // With it, `grad` is that after the ReLU.
  // The kernels of the inputs that need a gradient, and those gradients. With `relu_output`, one
  // of them may take the place of `grad`.
  std::vector<ConstMatrix> kernels = {};
  std::vector<Matrix> of_x = {};
};

}  // namespace tso
