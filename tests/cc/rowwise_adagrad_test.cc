#include <cmath>
#include <map>

#include "cc/core/apply_rows.h"
#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

// Only the rows from `first_row` on are set and compared, so that the table can be huge.
void CheckAdagrad(DType dtype, int64_t rows, int64_t width, const Integers& indices,
                  int64_t first_row = 0) {
  SetContext(Message(Name(dtype), ", width ", width));
  const Array grad = Array::Random(dtype, indices.size(), width), index = Array::Of(indices);
  const Array var(dtype, rows, width), accum(DType::kFloat32, rows, 1);
  // At this rate every new value lies in [1, 2), where a half type's values are evenly spaced.
  const double start = 1.5, spacing = dtype == DType::kFloat16 ? 0x1p-10 : 0x1p-7;
  const double lr = 0.25 / std::sqrt(std::max<int64_t>(width, 1));
  const RowUpdate step{
      UpdateRule::kRowwiseAdagrad, {lr, 0.25}, var, {accum.view.data}, false, 0, {7, 9, 11}};
  RunTwice([&](Backend& backend) { backend.Run(ApplyRowsArgs{step, grad, index.indices()}); },
           {&var, &accum},
           [&] {
             for (int64_t i = first_row * width; i < var.size(); ++i) var.Set(i, start);
             for (int64_t row = first_row; row < rows; ++row) accum.Set(row, 0.5);
           });

  std::map<int64_t, double> sums;
  for (int64_t i = 0; i < grad.size(); ++i) sums[indices[i / width] * width + i % width] += grad[i];
  Doubles expected_accum;
  for (int64_t row = first_row; row < rows; ++row) {
    double total = 0.5;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) total += sums[i] * sums[i] / width;
    expected_accum.push_back(total);
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      double expected = start - lr * sums[i] / (std::sqrt(total) + step.settings.epsilon);
      if (AccumOf(dtype) != dtype) {
        const double below = std::floor(expected / spacing), chance = expected / spacing - below;
        const double random = step.random(i / 4).words[i % 4] * 0x1p-32;
        if (std::abs(random - chance) * spacing < 1e-6) continue;  // Too close for float32 to call.
        expected = (below + (random < chance)) * spacing;
      }
      EXPECT(std::abs(var[i] - expected) <= (sums[i] == 0 ? 0 : 1e-6), "element ", i, " is ",
             var[i], " and not ", expected);
    }
  }
  ExpectClose(accum, expected_accum, first_row);
}

TEST(AdagradMatchesALoopAndRoundsByItsPlaceInTheStream) {
  for (DType dtype : kFloatTypes) {
    for (int64_t width : kWidths) CheckAdagrad(dtype, 32, width, RandomIntegers(40, 32));
    CheckAdagrad(dtype, 3, 1101, {2, 1, 2});
  }
}

TEST(AdagradSplitsLongRuns) {
  CheckAdagrad(DType::kFloat64, 6, 4, KeysWithLengths({1, 0, 257, 2048, 9000}));
}

TEST(AdagradTakesEmptyInput) {
  CheckAdagrad(DType::kBFloat16, 3, 2, {});
  CheckAdagrad(DType::kBFloat16, 3, 0, {1});
}

TEST(AdagradWritesNothingIfAnIndexIsBad) {
  const Array var = Array::Random(DType::kBFloat16, 3, 2), accum(DType::kFloat32, 3, 1),
              index = Array::Of({0, 3, 1});
  ExpectError(
      ApplyRowsArgs{
          {UpdateRule::kRowwiseAdagrad, {1}, var, {accum.view.data}}, var, index.indices()},
      "`indices[1]` = 3 is not in [0, 3)", {&var, &accum});
}

LARGE_TEST(AdagradReachesPastTwoToThe31) {
  const int64_t rows = (1 << 25) + 9;
  CheckAdagrad(DType::kBFloat16, rows, 64, {rows - 1, rows - 3, rows - 1}, rows - 4);
}

}  // namespace
}  // namespace tso::testing
