// Philox and the rounding of cc/core/rounding.h, a vector at a time.
#if defined(TSO_CPU_ROUNDING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_ROUNDING_INL_H_
#undef TSO_CPU_ROUNDING_INL_H_
#else
#define TSO_CPU_ROUNDING_INL_H_
#endif

#include <algorithm>

#include "cc/core/philox.h"
#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// Elements are cast in batches whose random words stay in the first-level cache.
inline constexpr int64_t kBatch = 1024;

// One Philox block in each 64-bit lane, whose low half holds the word. A product then is the next
// round's word as it stands, since neither multiplying nor storing reads the high half.
struct PhiloxLanes {
  using D = hn::ScalableTag<uint64_t>;
  using Halves = hn::ScalableTag<uint32_t>;
  using V = hn::Vec<D>;

  V w0, w1, w2, w3;

  // Only the first word differs among the lanes, so the compiler takes much of the first two rounds
  // out of a loop over `offset`.
  static HWY_INLINE PhiloxLanes Counters(const PhiloxBlock& first, uint64_t offset) {
    const D d;
    const auto& [w0, w1, w2, w3] = first.words;
    return {hn::Iota(d, w0) + hn::Set(d, offset), hn::Set(d, w1), hn::Set(d, w2), hn::Set(d, w3)};
  }

  // More of a CPU's units can shuffle than shift.
  static HWY_INLINE V High(V x) {
    return hn::BitCast(D(), hn::Reverse2(Halves(), hn::BitCast(Halves(), x)));
  }

  static HWY_INLINE V Multiply(V x, uint32_t multiplier) {
    return hn::MulEven(hn::BitCast(Halves(), x), hn::Set(Halves(), multiplier));
  }

  static HWY_INLINE V Join(V low, V high) {
    const Halves d;
    return hn::BitCast(D(), hn::InterleaveEven(d, hn::BitCast(d, low), hn::BitCast(d, high)));
  }

  HWY_INLINE void Round(V key0, V key1) {
    const V product0 = Multiply(w0, Philox::kMultiplier0);
    const V product1 = Multiply(w2, Philox::kMultiplier1);
    *this = {hn::Xor3(w1, key0, High(product1)), product1, hn::Xor3(w3, key1, High(product0)),
             product0};
  }

  HWY_INLINE void Store(uint32_t* words) const {
    const V first = Join(w0, w1), second = Join(w2, w3);
    hn::StoreU(hn::BitCast(Halves(), hn::InterleaveWholeLower(D(), first, second)), Halves(),
               words);
    hn::StoreU(hn::BitCast(Halves(), hn::InterleaveWholeUpper(D(), first, second)), Halves(),
               words + hn::Lanes(Halves()));
  }
};

// Writes `count` words of the stream, rounded up to a number that divides kBatch. That is all
// arithmetic, so `fetch(first, count)` can bring in what those words are for at no cost.
template <class Fetch>
HWY_NOINLINE void GenerateWords(const Philox& philox, int64_t first_word, int64_t count,
                                uint32_t* HWY_RESTRICT words, Fetch fetch) {
  // Independent vectors keep the multiplier busy: as many as the registers hold.
  constexpr int kChains = HWY_MAX_BYTES >= 64 ? 4 : 2;
  constexpr int64_t kBlocks = hn::MaxLanes(PhiloxLanes::D()), kStep = kChains * 4 * kBlocks;
  const PhiloxBlock first = philox.Counter(first_word / 4);
  if (HWY_UNLIKELY(first.words[0] > UINT32_MAX - kBatch)) {  // The first word may carry.
    for (int64_t i = 0; i < RoundUp(count, kStep); i += 4) {
      std::copy_n(philox((first_word + i) / 4).words, 4, words + i);
    }
    return;
  }
  const PhiloxLanes::D d;
  PhiloxLanes::V keys[Philox::kRounds][2];
  for (uint32_t round = 0; round < Philox::kRounds; ++round) {
    keys[round][0] = hn::Set(d, philox.key + round * Philox::kKeyStep0);
    keys[round][1] = hn::Set(d, (philox.key >> 32) + round * Philox::kKeyStep1);
  }
  for (int64_t i = 0; i < count; i += kStep) {
    fetch(i, kStep);
    PhiloxLanes chains[kChains];
    for (int c = 0; c < kChains; ++c) chains[c] = PhiloxLanes::Counters(first, i / 4 + c * kBlocks);
#pragma GCC unroll 10
    for (const auto& [key0, key1] : keys) {
      for (PhiloxLanes& chain : chains) chain.Round(key0, key1);
    }
    for (int c = 0; c < kChains; ++c) chains[c].Store(words + i + c * 4 * kBlocks);
  }
}

// Rounds lanes that hold the bits of a float or double. Signed lanes compare faster.
template <class To, class From>
struct Rounder {
  using F = Format<From>;
  using S = hn::RebindToSigned<Tag<From>>;
  using U = hn::RebindToUnsigned<Tag<From>>;
  using V = hn::Vec<S>;
  static constexpr int kTop = F::kWidth - 1;

  static HWY_INLINE V Set(int64_t value) { return hn::Set(S(), value); }
  static HWY_INLINE hn::Vec<U> Unsigned(V v) { return hn::BitCast(U(), v); }
  static HWY_INLINE hn::Vec<U> Amount(V shift) {
    return Unsigned(hn::Min(hn::Max(shift, Set(0)), Set(kTop)));
  }

  // BracketOf, then the upper neighbour where the fraction passes the bar.
  static HWY_INLINE hn::Vec<U> Magnitude(V magnitude, const uint32_t* random) {
    if constexpr (std::is_same_v<From, float> && std::is_same_v<To, BFloat16>) {
      // The exponents match, so the fraction is the low half, and a carry out of it rounds up.
      if (random) {
        const auto room = hn::ShiftRight<16>(hn::Not(RandomBar(random)));
        return hn::ShiftRight<16>(Unsigned(magnitude) + room);
      }
    }
    const V exponent = hn::Max(hn::ShiftRight<F::kMantissaBits>(magnitude), Set(1));
    const auto significand = Unsigned(hn::ShiftLeft<kTop - 1 - F::kMantissaBits>(
        magnitude - hn::ShiftLeft<F::kMantissaBits>(exponent - Set(1))));
    V shift, base;
    if constexpr (kIsHalf<To>) {
      using T = Format<To>;
      const V binade = exponent + Set(T::kBias - F::kBias - 1);
      shift = Set(kTop - 1 - T::kMantissaBits) - hn::Min(binade, Set(0));
      base = hn::ShiftLeft<T::kMantissaBits>(hn::Max(binade, Set(0)));
    } else {
      shift = Set(F::kBias + kTop - 1) - exponent;
      base = hn::And(shift, hn::SignBit(S()));  // Past the range of every integer type.
    }
    const auto below = Unsigned(base) + (significand >> Amount(shift));
    const auto fraction = hn::IfThenElse(hn::RebindMask(U(), hn::Le(shift, Set(kTop))),
                                         hn::ShiftLeft<1>(significand) << Amount(Set(kTop) - shift),
                                         significand >> Amount(shift - Set(F::kWidth)));
    const auto bar =
        random ? RandomBar(random) : hn::Set(U(), F::kSign) - (below & hn::Set(U(), 1));
    return below - hn::VecFromMask(U(), hn::Lt(bar, fraction));
  }

  // A bar that the fraction passes just when its top 32 bits pass the random word.
  static HWY_INLINE hn::Vec<U> RandomBar(const uint32_t* random) {
    const auto words = hn::LoadU(hn::Rebind<uint32_t, U>(), random);
    if constexpr (F::kWidth == 32) {
      return words;
    } else {
      return hn::ShiftLeft<32>(hn::PromoteTo(U(), words)) | hn::Set(U(), UINT32_MAX);
    }
  }

  // The result is in the low bits of each lane.
  static HWY_INLINE hn::Vec<U> Round(V bits, const uint32_t* random) {
    const V magnitude = hn::AndNot(hn::SignBit(S()), bits);
    const V minus_if_negative = hn::BroadcastSignBit(bits);
    const auto is_nan = hn::Gt(magnitude, Set(F::kInfinity));
    const auto rounded = Magnitude(magnitude, random);
    if constexpr (kIsHalf<To>) {
      using T = Format<To>;
      const V largest =
          Set(T::kInfinity) + hn::VecFromMask(S(), hn::Lt(magnitude, Set(F::kInfinity)));
      const V result =
          hn::IfThenElse(is_nan, Set(T::kQuietNan), hn::Min(hn::BitCast(S(), rounded), largest));
      return Unsigned(result | (minus_if_negative & Set(T::kSign)));
    } else {
      const V largest = std::is_signed_v<To> ? Set(kLargestInt<To>) - minus_if_negative
                                             : hn::AndNot(minus_if_negative, Set(kLargestInt<To>));
      const V result = hn::BitCast(S(), hn::Min(rounded, Unsigned(largest)));
      return Unsigned(hn::IfThenZeroElse(is_nan, (result ^ minus_if_negative) - minus_if_negative));
    }
  }
};

// The same results in fewer steps, where a float holds every value of To. All of it is exact, and
// a subnormal that is flushed had no chance to round up.
template <class To>
HWY_INLINE auto RoundToShortInteger(Vec<float> x, const uint32_t* random) {
  const Tag<float> d;
  const hn::RebindToSigned<Tag<float>> ints;
  const hn::RebindToUnsigned<Tag<float>> words;
  x = hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(x), x), hn::Set(d, hwy::LimitsMin<To>()),
                hn::Set(d, hwy::LimitsMax<To>()));
  const auto below = hn::ConvertInRangeTo(ints, hn::Abs(x));
  const auto fraction = (hn::Abs(x) - hn::ConvertTo(d, below)) * hn::Set(d, 0x1p32f);
  const auto up = hn::LoadU(words, random) < hn::ConvertInRangeTo(words, fraction);
  const auto magnitude = below - hn::BitCast(ints, hn::VecFromMask(words, up));
  return hn::BitCast(words, hn::IfNegativeThenNegOrUndefIfZero(hn::BitCast(ints, x), magnitude));
}

template <class To, class A>
HWY_INLINE auto RoundLanes(Vec<A> x, const uint32_t* random) {
  if constexpr (std::is_same_v<A, float> && std::is_integral_v<To> && sizeof(To) <= 2) {
    if (random) return RoundToShortInteger<To>(x, random);
  }
  return Rounder<To, A>::Round(hn::BitCast(hn::RebindToSigned<Tag<A>>(), x), random);
}

template <class From, class To>
void CastBatch(const From* x, const uint32_t* random, int64_t size, To* out) {
  using Word = hwy::UnsignedFromSize<sizeof(To)>;
  const hn::Rebind<Word, Tag<From>> narrow;
  ForEachVector<From>(size, [&](int64_t i, auto count) HWY_ATTR {
    const auto rounded =
        RoundLanes<To, Accum<From>>(LoadWide(x + i, count), random ? random + i : nullptr);
    Word* to = reinterpret_cast<Word*>(out + i);
    if constexpr (sizeof(To) == sizeof(Accum<From>)) {
      StoreLanes(rounded, narrow, to, count);
    } else {
      StoreLanes(hn::TruncateTo(narrow, rounded), narrow, to, count);
    }
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
