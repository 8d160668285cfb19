// Exact rounding between number formats, in integer arithmetic, so that it is the same on every
// device and whether or not the thread flushes subnormals.
#pragma once

#include <type_traits>

#include "cc/core/platform.h"

namespace tso {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class Word, int kMantissa>
struct BinaryFormat {
  using Bits = Word;
  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr int kMantissaBits = kMantissa;
  static constexpr int kBias = (1 << (kWidth - kMantissa - 2)) - 1;
  static constexpr Bits kSign = Bits{1} << (kWidth - 1);
  static constexpr Bits kInfinity = Bits{2 * kBias + 1} << kMantissa;
  static constexpr Bits kQuietNan = kInfinity | Bits{1} << (kMantissa - 1);
};

template <class T>
struct Format;
template <>
struct Format<Float16> : BinaryFormat<uint16_t, 10> {};
template <>
struct Format<BFloat16> : BinaryFormat<uint16_t, 7> {};
template <>
struct Format<float> : BinaryFormat<uint32_t, 23> {};
template <>
struct Format<double> : BinaryFormat<uint64_t, 52> {};

template <class Int>
inline constexpr uint32_t kLargestInt =
    (uint64_t{1} << (8 * sizeof(Int) - std::is_signed_v<Int>)) - 1;

// Where a magnitude lies in the target type: at or above `below` (an integer, or the bits of a
// float), by `fraction` of a step. The fraction is fixed-point and fills the word.
template <class Bits>
struct Bracket {
  Bits below;
  Bits fraction;
};

// Brackets a float or double, given by its bits without the sign. Past the target's range, `below`
// is merely larger than any value of the target.
template <class To, class From, class Bits = typename Format<From>::Bits>
TSO_HOST_DEVICE Bracket<Bits> BracketOf(Bits magnitude) {
  using F = Format<From>;
  constexpr int kTop = F::kWidth - 1;
  const int exponent = Max(static_cast<int>(magnitude >> F::kMantissaBits), 1);
  // The leading bit goes just under the top one, so that a shift by kTop clears the word.
  const Bits significand = (magnitude - (Bits(exponent - 1) << F::kMantissaBits))
                           << (kTop - 1 - F::kMantissaBits);
  int shift;
  Bits base = 0;
  if constexpr (kIsHalf<To>) {
    using T = Format<To>;
    const int binade = exponent - F::kBias + T::kBias - 1;  // Negative among To's subnormals.
    shift = kTop - 1 - T::kMantissaBits - Min(binade, 0);
    base = Bits(Max(binade, 0)) << T::kMantissaBits;
  } else {
    shift = F::kBias + kTop - 1 - exponent;
    if (shift < 0) return {F::kSign, 0};
  }
  return {base + (significand >> Min(shift, kTop)),
          shift <= kTop ? significand << 1 << (kTop - shift)
                        : significand >> Min(shift - F::kWidth, kTop)};
}

// The two rules for choosing a neighbour. Each says whether to take the upper one.
struct ToNearestEven {
  template <class Bits>
  TSO_HOST_DEVICE bool operator()(Bracket<Bits> at) const {
    return at.fraction > (Bits{1} << (8 * sizeof(Bits) - 1)) - (at.below & 1);
  }
};

struct ByChance {
  uint32_t random;

  template <class Bits>
  TSO_HOST_DEVICE bool operator()(Bracket<Bits> at) const {
    return random < at.fraction >> (8 * sizeof(Bits) - 32);
  }
};

// Rounds a float or double to a half or integer type. Finite values saturate unless kOverflow.
template <class To, bool kOverflow = false, class From, class Rule>
TSO_HOST_DEVICE To Round(From x, Rule rounds_up) {
  using F = Format<From>;
  using Bits = typename F::Bits;
  const bool negative = BitCast<Bits>(x) & F::kSign;
  const Bits magnitude = BitCast<Bits>(x) & ~F::kSign;
  const Bracket<Bits> at = BracketOf<To, From>(magnitude);
  const Bits rounded = at.below + rounds_up(at);
  if constexpr (kIsHalf<To>) {
    using T = Format<To>;
    const Bits largest = T::kInfinity - (!kOverflow && magnitude < F::kInfinity);
    const Bits bits = magnitude > F::kInfinity ? Bits{T::kQuietNan} : Min(rounded, largest);
    return To{static_cast<uint16_t>(bits | (negative ? T::kSign : 0))};
  } else {
    if (magnitude > F::kInfinity) return 0;
    if (!negative) return static_cast<To>(Min(rounded, Bits{kLargestInt<To>}));
    return static_cast<To>(0 - Min(rounded, std::is_signed_v<To> ? Bits{kLargestInt<To>} + 1 : 0));
  }
}

}  // namespace tso
