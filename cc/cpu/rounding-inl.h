// Philox and the rounding of cc/core/rounding.h, a vector at a time.
#if defined(TSO_CPU_ROUNDING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_ROUNDING_INL_H_
#undef TSO_CPU_ROUNDING_INL_H_
#else
#define TSO_CPU_ROUNDING_INL_H_
#endif

#include "cc/core/philox.h"
#include "cc/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// Elements are cast in batches whose random words stay in the first-level cache.
inline constexpr int64_t kBatch = 1024;

using Words = hn::Vec<hn::ScalableTag<uint32_t>>;

// One Philox block in each lane.
struct PhiloxLanes {
  Words w0, w1, w2, w3;

  static HWY_INLINE PhiloxLanes Counters(const Philox& philox, uint64_t first_block) {
    const hn::ScalableTag<uint32_t> d;
    const PhiloxBlock first = philox.Counter(first_block);
    PhiloxLanes lanes{hn::Set(d, first.words[0]) + hn::Iota(d, 0), hn::Set(d, first.words[1]),
                      hn::Set(d, first.words[2]), hn::Set(d, first.words[3])};
    auto carry = hn::Lt(lanes.w0, hn::Iota(d, 0));
    for (Words* word : {&lanes.w1, &lanes.w2, &lanes.w3}) {
      *word -= hn::VecFromMask(d, carry);
      carry = hn::And(carry, hn::Eq(*word, hn::Zero(d)));
    }
    return lanes;
  }

  static HWY_INLINE void Multiply(Words x, uint32_t multiplier, Words& high, Words& low) {
    const hn::ScalableTag<uint32_t> d;
    const Words even = hn::BitCast(d, hn::MulEven(x, hn::Set(d, multiplier)));
    const Words odd = hn::BitCast(d, hn::MulOdd(x, hn::Set(d, multiplier)));
    high = hn::InterleaveOdd(d, even, odd);
    low = hn::InterleaveEven(d, even, odd);
  }

  HWY_INLINE void Round(Words key0, Words key1) {
    Words high0, low0, high1, low1;
    Multiply(w0, Philox::kMultiplier0, high0, low0);
    Multiply(w2, Philox::kMultiplier1, high1, low1);
    *this = {hn::Xor3(high1, w1, key0), low1, hn::Xor3(high0, w3, key1), low0};
  }
};

// Writes `count` words of the stream, rounded up to a number that divides kBatch.
HWY_NOINLINE inline void GenerateWords(const Philox& philox, int64_t first_word, int64_t count,
                                       uint32_t* words) {
  const hn::ScalableTag<uint32_t> d;
  const int64_t lanes = hn::Lanes(d);
  // Two independent vectors keep the multiplier busy.
  for (int64_t i = 0; i < count; i += 8 * lanes) {
    const uint64_t block = (first_word + i) / 4;
    PhiloxLanes a = PhiloxLanes::Counters(philox, block);
    PhiloxLanes b = PhiloxLanes::Counters(philox, block + lanes);
    for (uint32_t round = 0; round < Philox::kRounds; ++round) {
      const Words key0 = hn::Set(d, uint32_t(philox.key) + round * Philox::kKeyStep0);
      const Words key1 = hn::Set(d, uint32_t(philox.key >> 32) + round * Philox::kKeyStep1);
      a.Round(key0, key1);
      b.Round(key0, key1);
    }
    hn::StoreInterleaved4(a.w0, a.w1, a.w2, a.w3, d, words + i);
    hn::StoreInterleaved4(b.w0, b.w1, b.w2, b.w3, d, words + i + 4 * lanes);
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

template <class From, class To>
void CastBatch(const From* x, const uint32_t* random, int64_t count, To* out) {
  using R = Rounder<To, Accum<From>>;
  using Word = hwy::UnsignedFromSize<sizeof(To)>;
  const hn::Rebind<Word, Tag<From>> narrow;
  for (int64_t i = 0; i < count; i += kLanes<From>) {
    const auto bits = hn::BitCast(typename R::S(), LoadWide(x + i, count - i));
    const auto rounded = R::Round(bits, random ? random + i : nullptr);
    hn::Vec<decltype(narrow)> words;
    if constexpr (sizeof(To) == sizeof(Accum<From>)) {
      words = rounded;
    } else {
      words = hn::TruncateTo(narrow, rounded);
    }
    Word* to = reinterpret_cast<Word*>(out + i);
    count - i >= kLanes<From> ? hn::StoreU(words, narrow, to)
                              : hn::StoreN(words, narrow, to, count - i);
  }
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
