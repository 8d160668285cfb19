#include <cmath>

#include "cc/core/stochastic_cast.h"
#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

struct Target {
  DType dtype;
  double lowest, highest;
  int mantissa_bits, min_exponent;  // For floats.
};

constexpr Target kTargets[] = {
    {DType::kInt8, -128, 127},
    {DType::kUInt8, 0, 255},
    {DType::kInt16, -32768, 32767},
    {DType::kInt32, INT32_MIN, INT32_MAX},
    {DType::kFloat16, -65504, 65504, 10, -14},
    {DType::kBFloat16, -0x1.FEp127, 0x1.FEp127, 7, -126},
};

// The rule in floating point, where dividing by a power of two is exact.
double Expected(double x, const Target& to, bool stochastic, uint32_t random) {
  const bool to_float = to.mantissa_bits > 0;
  if (std::isnan(x)) return to_float ? x : 0;
  if (std::isinf(x) && to_float) return x;
  x = std::min(std::max(x, to.lowest), to.highest);
  const double step =
      to_float ? std::ldexp(1, std::max(std::ilogb(x), to.min_exponent) - to.mantissa_bits) : 1;
  const double steps = std::abs(x) / step, below = std::floor(steps);
  const double rounded =
      stochastic ? below + (random < std::floor((steps - below) * 0x1p32)) : std::nearbyint(steps);
  return std::copysign(rounded * step, x);
}

void CheckCast(const Array& x, const Target& to, bool stochastic, int64_t first = 0) {
  SetContext(Message(Name(x.view.dtype), " to ", Name(to.dtype), ", size ", x.size(),
                     ", stochastic ", stochastic));
  const Philox philox{20, ~uint64_t{0} - 1100, 5};  // It carries after 4,400 values.
  const Array out(to.dtype, x.view.rows, x.view.cols);
  Run(CastArgs{x, out, stochastic, philox}, {&out});
  for (int64_t i = first; i < x.size(); ++i) {
    const double expected = Expected(x[i], to, stochastic, philox(i / 4).words[i % 4]);
    EXPECT(out[i] == expected || (std::isnan(out[i]) && std::isnan(expected)), x[i], " became ",
           out[i], " and not ", expected);
  }
}

void CheckEveryCast(int64_t size, int skew = 0) {
  for (DType from : kFloatTypes) {
    const Array x = Array::Random(from, size, 1, skew);
    const Integers exponents = RandomIntegers(size, 300);
    const Doubles edges = {NAN, INFINITY, -INFINITY, 0, 0x1p31, -0x1p31, 0.5, 2.5, 65519, 127.5};
    for (int64_t i = 0; i < size; ++i) {
      x.Set(i, i < 10 ? edges[i]
                      : std::ldexp(x[i], i % 2 ? exponents[i] - 150 : exponents[i] % 20 - 4));
    }
    for (const Target& to : kTargets) {
      if (to.mantissa_bits > 0 && AccumOf(from) != from) continue;
      for (bool stochastic : {true, false}) CheckCast(x, to, stochastic);
    }
  }
}

TEST(StochasticCastFollowsTheRule) {
  for (int64_t size : {0, 1, 7, 6099}) CheckEveryCast(size);
  CheckEveryCast(100, /*skew=*/1);
}

LARGE_TEST(StochasticCastFollowsTheRuleOnManyValues) { CheckEveryCast(1 << 20); }

LARGE_TEST(StochasticCastReachesPastTwoToThe31) {
  const int64_t size = (int64_t{1} << 31) + 1001;
  const Array x(DType::kBFloat16, 1, size);
  x.Randomize(size - 5000, 5000);
  CheckCast(x, kTargets[0], true, size - 5000);
}

}  // namespace
}  // namespace tso::testing
