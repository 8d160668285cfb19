#pragma once

#include <cmath>

#include "cc/core/philox.h"
#include "cc/core/views.h"

namespace tso {

struct AdagradStep {
  Matrix var;
  float* accum;  // One for each row.
  double lr;
  double epsilon;
  Philox random;  // Rounds a half type: element i of `var` takes word i.

  // Adds a gradient's mean square to its row's sum, and returns what the gradient is scaled by.
  template <class A>
  TSO_HOST_DEVICE A Advance(int64_t row, A sum_of_squares) const {
    accum[row] += sum_of_squares / var.cols;
    const A denominator = std::sqrt(A(accum[row])) + A(epsilon);
    return denominator == 0 ? 0 : A(lr) / denominator;
  }
};

struct RowwiseAdagradArgs {
  AdagradStep step;
  ConstMatrix grad;
  Indices indices;
};

}  // namespace tso
