// A dense layer on looked-up vectors. A batch repeats most of its ids, so each distinct vector is
// multiplied once, and its examples share the product. Only the CPU implements this, in float32.
#pragma once

#include <functional>
#include <vector>

#include "cc/core/views.h"

namespace tso {

// Some adjacent columns of an input.
struct Columns {
  const float* data;
  int64_t stride, width;
  int64_t first;  // Among the columns of all the inputs, and so among the rows of the kernel.
  // Rows with equal keys are taken to be equal in these columns. Without keys, each is its own.
  bool is_keyed = false;
  Indices keys = {};
};

// `out = columns @ kernel + bias`, where the columns are in order and leave none out.
struct KeyedAffineArgs {
  std::vector<Columns> columns;
  ConstMatrix kernel;
  const float* bias;  // Or null.
  bool relu;
  Matrix out;
};

// The gradient of some keyed columns, summed over rows with one key. A key may come several times.
struct SumsByKey {
  int64_t* keys;
  float* sums;  // [count, width]
};

struct KeyedAffineGradArgs {
  std::vector<Columns> columns;
  ConstMatrix kernel;
  ConstMatrix grad;
  const float* relu_output;  // Or null.
  Matrix before_relu;        // With `relu_output`, this gets the gradient of the sum.
  Matrix of_kernel;
  float* of_bias;
  // Called once for each of the keyed columns, in order.
  std::function<SumsByKey(int64_t count, int64_t width)> allocate;
};

}  // namespace tso
