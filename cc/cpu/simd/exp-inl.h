// The exponential of a number that is not much above 0. TensorFlow does not ship Highway's.
#if defined(TSO_CPU_EXP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_EXP_INL_H_
#undef TSO_CPU_EXP_INL_H_
#else
#define TSO_CPU_EXP_INL_H_
#endif

#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// e^x = 2^n e^r, where r is within ln(2) / 2 of zero, so that a short Taylor series serves.
template <class A>
HWY_INLINE Vec<A> Exp(Vec<A> x) {
  using F = Format<A>;
  constexpr int kDegree = sizeof(A) == sizeof(float) ? 7 : 13;
  // Times any n, the high part is exact.
  constexpr double kLn2 = 0.6931471805599453, kLn2High = 355.0 / 512;
  constexpr double kLn2Low = -2.1219444005469058e-4;
  const Tag<A> d;
  // Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
  const Vec<A> rounder = hn::Set(d, 1.5 * (int64_t{1} << F::kMantissaBits) + F::kBias);
  const Vec<A> biased = hn::MulAdd(x, hn::Set(d, 1 / kLn2), rounder), n = biased - rounder;
  const Vec<A> r = hn::NegMulAdd(n, hn::Set(d, kLn2Low), hn::NegMulAdd(n, hn::Set(d, kLn2High), x));

  double coefficient = 1;
  for (int k = 2; k <= kDegree; ++k) coefficient /= k;
  Vec<A> series = hn::Set(d, coefficient);
#pragma GCC unroll 16
  for (int k = kDegree; k > 0; --k) series = hn::MulAdd(series, r, hn::Set(d, coefficient *= k));

  const auto power =
      hn::ShiftLeft<F::kMantissaBits>(hn::BitCast(hn::RebindToUnsigned<Tag<A>>(), biased));
  return hn::IfThenZeroElse(n < hn::Set(d, 1 - F::kBias), series * hn::BitCast(d, power));
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
