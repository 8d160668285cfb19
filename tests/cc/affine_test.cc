#include "cc/core/affine.h"

#include "cc/core/keyed_affine.h"
#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

Array Random(int64_t rows, int64_t cols) { return Array::Random(DType::kFloat32, rows, cols); }

void CheckAffine(int64_t rows, int64_t units) {
  SetContext(Message(rows, " rows, ", units, " units"));
  const Array x[] = {Random(rows, 13), Random(rows, 6)};
  const Array kernels[] = {Random(13, units), Random(6, units)};
  const Array of_kernels[] = {Random(13, units), Random(6, units)};
  const Array bias = Random(1, units), of_bias = Random(1, units), grad = Random(rows, units),
              out = Random(rows, units);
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

// The sums of a layer with ReLU, and of its gradients, in doubles.
struct Reference {
  Reference(const Array& x, const Array& kernel, const Array& grad, const Array& output)
      : out(grad.size()), of_kernel(kernel.size()), of_bias(grad.view.cols), of_x(x.size()) {
    const int64_t depth = x.view.cols, units = grad.view.cols;
    for (int64_t cell = 0; cell < grad.size(); ++cell) {
      const int64_t row = cell / units, unit = cell % units;
      const double before_relu = output[cell] > 0 ? grad[cell] : 0;
      of_bias[unit] += before_relu;
      for (int64_t k = 0; k < depth; ++k) {
        out[cell] += x(row, k) * kernel(k, unit);
        of_kernel[k * units + unit] += x(row, k) * before_relu;
        of_x[row * depth + k] += kernel(k, unit) * before_relu;
      }
    }
  }

  Doubles out, of_kernel, of_bias, of_x;
};

TEST(TheGradientPassesReluAndReachesTheInput) {
  if (kDeviceUnderTest != DeviceKind::kCpu) return;
  for (int64_t units : kWidths) {
    const int64_t rows = units < 64 ? 601 : 53, depth = 83;
    const Array x = Random(rows, depth), kernel = Random(depth, units), grad = Random(rows, units),
                output = Random(rows, units);
    const Array of_x = Random(rows, depth), of_kernel = Random(depth, units),
                of_bias = Random(1, units);
    Run(
        AffineGradArgs{
            {x}, grad, {of_kernel}, of_bias.data<float>(), output.data<float>(), {kernel}, {of_x}},
        {&of_x, &of_kernel, &of_bias});
    const Reference expected(x, kernel, grad, output);
    ExpectClose(of_x, expected.of_x);
    ExpectClose(of_kernel, expected.of_kernel);
    ExpectClose(of_bias, expected.of_bias);
  }
}

// The input is `width` keyed columns, and then some with no keys.
void CheckKeyed(int64_t rows, int64_t width, int64_t units, int64_t num_keys) {
  SetContext(Message(rows, " rows, ", width, " keyed columns, ", units, " units"));
  constexpr int64_t kPlain = 51;
  const int64_t depth = width + kPlain;
  const Integers ids = RandomIntegers(rows, num_keys);
  const Array keys = Array::Of(ids), table = Random(num_keys, width), x = Random(rows, depth);
  for (int64_t i = 0; i < rows * width; ++i) {
    x.Set(i / width * depth + i % width, table(ids[i / width], i % width));
  }
  const std::vector<Columns> columns = {{x.data<float>(), depth, width, 0, true, keys.indices()},
                                        {x.data<float>() + width, depth, kPlain, width}};
  const Array kernel = Random(depth, units), grad = Random(rows, units), out = Random(rows, units);
  Run(KeyedAffineArgs{columns, kernel, nullptr, false, out}, {&out});

  const Array before_relu = Random(rows, units), of_kernel = Random(depth, units),
              of_bias = Random(1, units);
  Array distinct = keys, sums = x;
  const auto allocate = [&](int64_t count, int64_t cols) {
    distinct = Array(DType::kInt64, count, 1), sums = Array(DType::kFloat32, count, cols);
    return SumsByKey{distinct.data<int64_t>(), sums.data<float>()};
  };
  Run(KeyedAffineGradArgs{columns, kernel, grad, out.data<float>(), before_relu, of_kernel,
                          of_bias.data<float>(), allocate},
      {&before_relu, &of_kernel, &of_bias, &distinct, &sums});

  const Reference expected(x, kernel, grad, out);
  ExpectClose(out, expected.out);
  ExpectClose(of_kernel, expected.of_kernel);
  ExpectClose(of_bias, expected.of_bias);
  Doubles of_table(table.size()), from_sums(table.size());
  for (int64_t i = 0; i < rows * width; ++i) {
    of_table[ids[i / width] * width + i % width] += expected.of_x[i / width * depth + i % width];
  }
  for (int64_t i = 0; i < sums.size(); ++i) {
    from_sums[int64_t(distinct[i / width]) * width + i % width] += sums[i];
  }
  ExpectClose(Array::Of(DType::kFloat32, from_sums, width), of_table);
}

TEST(KeyedProductsMatchLoops) {
  if (kDeviceUnderTest != DeviceKind::kCpu) return;
  for (int64_t units : kWidths) CheckKeyed(131, 17, units, 70);
  for (int64_t width : kWidths) CheckKeyed(131, width, 17, 70);
  // Several slabs. Of 1,200 keys some share a slot, and only long slabs have repeats that pay.
  for (int64_t num_keys : {1, 1200, 30'000}) CheckKeyed(4500, 8, 5, num_keys);
}

TEST(AffineAndItsGradientMatchLoops) {
  if (kDeviceUnderTest != DeviceKind::kCpu) return;
  for (int64_t units : kWidths) CheckAffine(units < 64 ? 1201 : 53, units);
}

}  // namespace
}  // namespace tso::testing
