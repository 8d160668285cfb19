#include "cc/core/affine.h"

#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

void CheckAffine(int64_t rows, int64_t units) {
  SetContext(Message(rows, " rows, ", units, " units"));
  const auto random = [](int64_t rows, int64_t cols) {
    return Array::Random(DType::kFloat32, rows, cols);
  };
  const Array x[] = {random(rows, 13), random(rows, 6)};
  const Array kernels[] = {random(13, units), random(6, units)};
  const Array of_kernels[] = {random(13, units), random(6, units)};
  const Array bias = random(1, units), of_bias = random(1, units), grad = random(rows, units),
              out = random(rows, units);
  Run(AffineArgs{{x[0], x[1]}, {kernels[0], kernels[1]}, bias.data<float>(), true, out}, {&out});
  Run(AffineGradArgs{{x[0], x[1]}, grad, {of_kernels[0], of_kernels[1]}, of_bias.data<float>()},
      {&of_kernels[0], &of_kernels[1], &of_bias});

  Doubles sums(out.size()), column_sums(units);
  for (int term = 0; term < 2; ++term) {
    Doubles outer(kernels[term].size());
    for (int64_t cell = 0; cell < out.size(); ++cell) {
      for (int64_t k = 0; k < x[term].view.cols; ++k) {
        sums[cell] += x[term](cell / units, k) * kernels[term](k, cell % units);
        outer[k * units + cell % units] += x[term](cell / units, k) * grad[cell];
      }
    }
    ExpectClose(of_kernels[term], outer);
  }
  for (int64_t cell = 0; cell < out.size(); ++cell) {
    sums[cell] = std::max(sums[cell] + bias[cell % units], 0.0);
    column_sums[cell % units] += grad[cell];
  }
  ExpectClose(out, sums);
  ExpectClose(of_bias, column_sums);
}

TEST(AffineAndItsGradientMatchLoops) {
  if (kDeviceUnderTest != DeviceKind::kCpu) return;
  for (int64_t units : kWidths) CheckAffine(units < 64 ? 1201 : 53, units);
}

}  // namespace
}  // namespace tso::testing
