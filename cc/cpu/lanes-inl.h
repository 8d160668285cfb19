// Vectors of the type that sums are kept in, loaded from and stored to the type of the tensor.
#if defined(TSO_CPU_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_LANES_INL_H_
#undef TSO_CPU_LANES_INL_H_
#else
#define TSO_CPU_LANES_INL_H_
#endif

#include "cc/core/reducers.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<Accum<T>>;

template <class T>
using Vec = hn::Vec<Tag<T>>;

template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

// Without F16C, Highway's float16 conversions lose infinities and NaN, so we use our scalar ones.
template <class T>
inline constexpr bool kConvertsByLane = std::is_same_v<T, Float16> && HWY_TARGET == HWY_SSE2;

// As a count of lanes, says at compile time that no mask is needed.
struct AllLanes {};

template <class D>
HWY_INLINE hn::Vec<D> LoadLanes(D d, const hn::TFromD<D>* from, AllLanes) {
  return hn::LoadU(d, from);
}

template <class D>
HWY_INLINE hn::Vec<D> LoadLanes(D d, const hn::TFromD<D>* from, int64_t count) {
  return hn::LoadN(d, from, count);
}

// Reads up to `count` elements. Lanes past them are zero.
template <class T, class Count>
HWY_INLINE Vec<T> LoadWide(const T* from, Count count) {
  const Tag<T> d;
  if constexpr (kConvertsByLane<T>) {
    const hn::Rebind<uint16_t, Tag<T>> words;
    uint16_t bits[kLanes<T>];
    float lanes[kLanes<T>];
    hn::StoreU(LoadLanes(words, &from->bits, count), words, bits);
    for (int i = 0; i < kLanes<T>; ++i) lanes[i] = Widen(T{bits[i]});
    return hn::LoadU(d, lanes);
  } else if constexpr (kIsHalf<T>) {
    using Half = std::conditional_t<std::is_same_v<T, Float16>, hwy::float16_t, hwy::bfloat16_t>;
    const auto bits = LoadLanes(hn::Rebind<uint16_t, Tag<T>>(), &from->bits, count);
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<Half, Tag<T>>(), bits));
  } else if constexpr (std::is_same_v<T, Accum<T>>) {
    return LoadLanes(d, from, count);
  } else {
    return hn::PromoteTo(d, LoadLanes(hn::Rebind<T, Tag<T>>(), from, count));
  }
}

// Writes up to `count` elements. Floats round to nearest and integers wrap.
template <class T>
HWY_INLINE void StoreNarrow(Vec<T> v, T* to, int64_t count) {
  if constexpr (kConvertsByLane<T>) {
    float lanes[kLanes<T>];
    hn::StoreU(v, Tag<T>(), lanes);
    for (int i = 0; i < Min(count, kLanes<T>); ++i) to[i] = Narrow<T>(lanes[i]);
  } else if constexpr (kIsHalf<T>) {
    using Half = std::conditional_t<std::is_same_v<T, Float16>, hwy::float16_t, hwy::bfloat16_t>;
    const hn::Rebind<uint16_t, Tag<T>> bits;
    hn::StoreN(hn::BitCast(bits, hn::DemoteTo(hn::Rebind<Half, Tag<T>>(), v)), bits, &to->bits,
               count);
  } else if constexpr (std::is_same_v<T, Accum<T>>) {
    // Some CPUs take many times longer over a masked store.
    count >= kLanes<T> ? hn::StoreU(v, Tag<T>(), to) : hn::StoreN(v, Tag<T>(), to, count);
  } else {
    const hn::Rebind<std::make_unsigned_t<T>, Tag<T>> bits;
    hn::StoreN(hn::TruncateTo(bits, hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), v)), bits,
               reinterpret_cast<std::make_unsigned_t<T>*>(to), count);
  }
}

// Converts a row between a tensor's type and its Accum type, either way.
template <class From, class To>
HWY_INLINE void ConvertRow(const From* from, To* to, int64_t width) {
  for (int64_t col = 0; col < width; col += kLanes<From>) {
    StoreNarrow(LoadWide(from + col, width - col), to + col, width - col);
  }
}

template <class A>
HWY_INLINE void AddRow(const A* from, A* to, int64_t width) {
  for (int64_t col = 0; col < width; col += kLanes<A>) {
    const int64_t left = width - col;
    StoreNarrow(hn::Add(LoadWide(to + col, left), LoadWide(from + col, left)), to + col, left);
  }
}

template <class T>
HWY_INLINE void PrefetchTile(const T* tile, int64_t width) {
  for (int64_t col = 0; col < width; col += 64 / sizeof(T)) hwy::Prefetch(tile + col);
}

template <class T>
HWY_INLINE void PrefetchRow(const T* row, int64_t width) {
  PrefetchTile(row, width);
  hwy::Prefetch(row + width - 1);  // A row that is not aligned spills into one more line.
}

// The reducers of cc/core/reducers.h, lane by lane.

template <bool kLargest, class V>
HWY_INLINE auto Beats(ExtremeReducer<kLargest>, V value, V best) {
  return hn::AndNot(kLargest ? hn::Le(value, best) : hn::Ge(value, best), hn::Eq(best, best));
}

template <bool kLargest, class V>
HWY_INLINE V Combine(ExtremeReducer<kLargest> reducer, V best, V value) {
  return hn::IfThenElse(Beats(reducer, value, best), value, best);
}

template <class V>
HWY_INLINE V Combine(SumReducer, V total, V value) {
  return hn::Add(total, value);
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
