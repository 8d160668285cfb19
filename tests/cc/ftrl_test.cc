#include <array>
#include <cmath>
#include <map>

#include "cc/core/apply_rows.h"
#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

double Initial(int64_t i, int slot) { return 0.25 + (i * 7 + slot * 3) % 16 / 16.0; }

std::array<double, 3> Step(int64_t i, double g, const RuleSettings& s) {
  const double var = Initial(i, 0), accum = Initial(i, 1),
               after = std::pow(accum + g * g, -s.lr_power);
  const double linear = Initial(i, 2) + g + 2 * s.l2_shrinkage * var -
                        (after - std::pow(accum, -s.lr_power)) / s.lr * var;
  const double moved = ((linear > 0 ? s.l1 : -s.l1) - linear) / (after / s.lr + 2 * s.l2);
  return {std::abs(linear) > s.l1 ? moved : 0, accum + g * g, linear};
}

// Only the rows from `first_row` on are set and compared, so that the table can be huge.
void CheckFtrl(DType dtype, int64_t rows, int64_t width, const Integers& indices, double lr_power,
               int64_t first_row = 0) {
  SetContext(Message(Name(dtype), ", width ", width, ", lr_power ", lr_power));
  const RuleSettings settings{0.5, 0, 0, 0, 0.375, 0.25, lr_power, 0.125};
  const Array grad = Array::Random(dtype, indices.size(), width), index = Array::Of(indices);
  const Array state[] = {{dtype, rows, width}, {dtype, rows, width}, {dtype, rows, width}};
  std::map<int64_t, double> sums;
  for (int64_t i = 0; i < grad.size(); ++i) sums[indices[i / width] * width + i % width] += grad[i];

  const int64_t first = first_row * width, end = rows * width;
  RunTwice(
      [&](Backend& backend) {
        const RowUpdate update{
            UpdateRule::kFtrl, settings, state[0], {state[1].view.data, state[2].view.data}};
        backend.Run(ApplyRowsArgs{update, grad, index.indices()});
      },
      {&state[0], &state[1], &state[2]},
      [&] {
        for (int slot = 0; slot < 3; ++slot) {
          for (int64_t i = first; i < end; ++i) state[slot].Set(i, Initial(i, slot));
        }
      });
  for (int slot = 0; slot < 3; ++slot) {
    Doubles expected;
    for (int64_t i = first; i < end; ++i) {
      expected.push_back(sums.count(i) ? Step(i, sums[i], settings)[slot] : Initial(i, slot));
      EXPECT(sums.count(i) || state[slot][i] == Initial(i, slot), "an untouched row changed");
    }
    ExpectClose(state[slot], expected, first);
  }
}

TEST(FtrlMatchesALoopAtAwkwardWidths) {
  for (DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (int64_t width : kWidths) {
      for (double lr_power : {-0.5, -0.25})
        CheckFtrl(dtype, 32, width, RandomIntegers(40, 32), lr_power);
    }
  }
}

TEST(FtrlSplitsLongRunsAndSortsLargeKeys) {
  CheckFtrl(DType::kFloat64, 6, 4, KeysWithLengths({1, 0, 257, 2048, 9000}), -0.5);
  CheckFtrl(DType::kFloat32, 70'000, 1, RandomIntegers(5000, 70'000), -0.5);
}

TEST(FtrlTakesEmptyInput) {
  CheckFtrl(DType::kFloat32, 3, 2, {}, -0.5);
  CheckFtrl(DType::kFloat32, 0, 2, {}, -0.5);
  CheckFtrl(DType::kFloat32, 3, 0, {1}, -0.5);
}

TEST(FtrlWritesNothingIfAnIndexIsBad) {
  const auto random = [] { return Array::Random(DType::kFloat32, 3, 2); };
  const Array var = random(), accum = random(), linear = random(), grad = random();
  for (int64_t bad : {int64_t{3}, int64_t{-1}, int64_t{1} << 32}) {
    const Array index = Array::Of({0, bad, 1});
    const RowUpdate update{UpdateRule::kFtrl, {1}, var, {accum.view.data, linear.view.data}};
    ExpectError(ApplyRowsArgs{update, grad, index.indices()},
                Message("`indices[1]` = ", bad, " is not in [0, 3)"), {&var, &accum, &linear});
  }
}

LARGE_TEST(FtrlTakesOneHugeRun) {
  CheckFtrl(DType::kFloat64, 3, 2, KeysWithLengths({1, 1'000'000}), -0.5);
}

LARGE_TEST(FtrlReachesPastTwoToThe31) {
  const int64_t rows = (1 << 25) + 9;
  CheckFtrl(DType::kFloat32, rows, 64, {rows - 1, rows - 3, rows - 1}, -0.5, rows - 4);
}

}  // namespace
}  // namespace tso::testing
