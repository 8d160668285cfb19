// Adam, and through it and its kin what all rules share: decay, rows of zeros, dense gradients.
#include <array>
#include <cmath>

#include "cc/core/apply_rows.h"
#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

using State = std::array<double, 4>;  // The weight, then the slots.

constexpr int64_t kRows = 12;
constexpr RuleSettings kSettings{0.125, 0.25, 0.75, 0.5, 0.0625, 0.25, -0.5, 0};
constexpr double kDecay = 0.0625;

State Initial(int64_t i) { return {1.5, 0.25 + i % 5 / 8.0, 0.5 + i % 3 / 4.0, 1.25}; }

State Step(UpdateRule rule, State before, double g) {
  const RuleSettings& s = kSettings;
  auto [var, first, second, third] = before;
  var *= 1 - kDecay;
  if (rule == UpdateRule::kSgd) return {var - s.lr * g, first, second, third};
  if (rule == UpdateRule::kAdagrad) {
    return {var - s.lr * g / std::sqrt(first + g * g + s.epsilon), first + g * g, second, third};
  }
  if (rule == UpdateRule::kWarmFtrl) {  // It is a proximal step from the weight as it stands.
    const double curvature = std::sqrt(first + g * g) / s.lr + 2 * s.l2;
    const double linear = g - s.l1 - var * curvature;
    return {(std::copysign(s.l1, linear) - linear) / curvature, first + g * g, linear, third};
  }
  first = s.beta_1 * first + (1 - s.beta_1) * g;
  second = s.beta_2 * second + (1 - s.beta_2) * g * g;
  if (rule == UpdateRule::kAmsgrad) third = std::max(third, second);
  const double velocity = rule == UpdateRule::kAmsgrad ? third : second;
  return {var - s.lr * first / (std::sqrt(velocity) + s.epsilon), first, second, third};
}

// Row 0's gradient is zeros. Row 1's is too, but for its last element, and row 2's cancels.
void CheckRule(UpdateRule rule, DType dtype, DType grad_type, int64_t width, bool dense,
               bool skip) {
  SetContext(
      Message("rule ", int(rule), ", ", Name(dtype), " by ", Name(grad_type), ", width ", width));
  Integers indices =
      dense ? Integers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11} : Integers{0, 1, 2, 2, 9, 4, 9};
  const Array grad = Array::Random(grad_type, indices.size(), width), index = Array::Of(indices);
  for (int64_t col = 0; col < width; ++col) {
    grad.Set(col, 0);
    grad.Set(width + col, col == width - 1);
    grad.Set(3 * width + col, -grad(2, col));
  }
  const DType wide = AccumOf(dtype);
  const Array state[] = {
      {dtype, kRows, width}, {wide, kRows, width}, {wide, kRows, width}, {wide, kRows, width}};
  const RowUpdate update{
      rule, kSettings, state[0],  {state[1].view.data, state[2].view.data, state[3].view.data},
      skip, kDecay,    {7, 9, 11}};
  RunTwice(
      [&](Backend& backend) {
        backend.Run(ApplyRowsArgs{update, grad, dense ? Indices{} : index.indices(), dense});
      },
      {&state[0], &state[1], &state[2], &state[3]},
      [&] {
        for (int64_t i = 0; i < kRows * width; ++i) {
          for (int slot = 0; slot < 4; ++slot) state[slot].Set(i, Initial(i)[slot]);
        }
      });

  Doubles sums(kRows * width);
  std::vector<bool> steps(kRows);
  for (int64_t i = 0; i < grad.size(); ++i) sums[indices[i / width] * width + i % width] += grad[i];
  for (int64_t row : indices) steps[row] = !skip;
  for (int64_t i = 0; i < kRows * width; ++i) steps[i / width] = steps[i / width] || sums[i] != 0;
  // A half type may be rounded to either neighbour.
  const double spacing = dtype == DType::kFloat16    ? 0x1p-10
                         : dtype == DType::kBFloat16 ? 0x1p-7
                                                     : 0;
  for (int64_t i = 0; i < kRows * width; ++i) {
    const State expected = steps[i / width] ? Step(rule, Initial(i), sums[i]) : Initial(i);
    for (int slot = 0; slot < 4; ++slot) {
      const double room = (slot == 0) * spacing + 1e-6 * std::max(std::abs(expected[slot]), 1.0);
      EXPECT(std::abs(state[slot][i] - expected[slot]) <= steps[i / width] * room, "element ", i,
             " of slot ", slot, " is ", state[slot][i], " and not ", expected[slot]);
    }
  }
}

TEST(EachRuleMatchesALoopAndMaySkipRowsOfZeros) {
  int count = 0;
  for (UpdateRule rule : {UpdateRule::kSgd, UpdateRule::kAdagrad, UpdateRule::kAdam,
                          UpdateRule::kAmsgrad, UpdateRule::kWarmFtrl}) {
    for (DType dtype : kFloatTypes) {
      for (int64_t width : {1, 3, 8, 40, 163}) {
        ++count;
        CheckRule(rule, dtype, count % 2 ? dtype : AccumOf(dtype), width, count % 3 == 0,
                  count % 7 != 0);
      }
    }
  }
}

TEST(OneCallStepsVariablesOfAnyWidthOrNoneOfThem) {
  const Integers widths{3, 40, 0, 8}, indices{4, 0, 4};
  std::vector<Array> vars, sums, grads;
  const Array index = Array::Of(indices), bad_index = Array::Of({4, 5, 0});
  ApplyRowsToEachArgs args;
  for (int64_t width : widths) {
    vars.push_back(Array(DType::kFloat32, 5, width));
    sums.push_back(Array(DType::kFloat32, 5, width));
    grads.push_back(Array::Random(DType::kFloat32, 3, width));
    const RowUpdate update{UpdateRule::kAdagrad,    kSettings, vars.back(),
                           {sums.back().view.data}, true,      kDecay};
    args.steps.push_back({update, grads.back(), index.indices()});
  }
  RunTwice([&](Backend& backend) { backend.Run(args); }, {&vars[0], &vars[1], &vars[3]},
           [&] {
             for (size_t v = 0; v < vars.size(); ++v) {
               for (int64_t i = 0; i < vars[v].size(); ++i) {
                 vars[v].Set(i, Initial(i)[0]);
                 sums[v].Set(i, Initial(i)[1]);
               }
             }
           });
  for (size_t v = 0; v < vars.size(); ++v) {
    Doubles expected;
    for (int64_t i = 0; i < vars[v].size(); ++i) {
      const int64_t row = i / widths[v], col = i % widths[v];
      const double g = row == 0 ? grads[v](1, col) : grads[v](0, col) + grads[v](2, col);
      expected.push_back((row % 4 ? Initial(i) : Step(UpdateRule::kAdagrad, Initial(i), g))[0]);
    }
    ExpectClose(vars[v], expected);
  }
  args.steps[3].indices = bad_index.indices();
  ExpectError(args, "`indices[1]` = 5 is not in [0, 5), the rows of `var[3]`",
              {&vars[0], &sums[1]});
}

}  // namespace
}  // namespace tso::testing
