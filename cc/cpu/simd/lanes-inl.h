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

static_assert(!HWY_ARCH_ARM_A64 || (HWY_TARGET & HWY_ALL_NEON), "Highway fell back to scalar code");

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
  // Masked lanes still bring their cache line in, so a narrow row gets a narrow load.
  if constexpr (hn::MaxLanes(D()) * sizeof(*from) > 16) {
    const hn::Half<D> half;
    if (count <= int64_t{hn::MaxLanes(half)}) {
      return hn::ZeroExtendVector(d, LoadLanes(half, from, count));
    }
  }
  // On AVX2, LoadN is a tree of branches, for fear of faults that no CPU raises on masked lanes.
  if constexpr (HWY_TARGET == HWY_AVX2 && sizeof(*from) >= 4 && !HWY_IS_ASAN) {
    return hn::MaskedLoad(hn::FirstN(d, Min<int64_t>(count, hn::Lanes(d))), d, from);
  } else {
    return hn::LoadN(d, from, count);
  }
}

template <class D>
HWY_INLINE void StoreLanes(hn::Vec<D> v, D d, hn::TFromD<D>* to, AllLanes) {
  hn::StoreU(v, d, to);
}

template <class D>
HWY_INLINE void StoreLanes(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t count) {
  hn::StoreN(v, d, to, count);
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
template <class T, class Count>
HWY_INLINE void StoreNarrow(Vec<T> v, T* to, Count count) {
  const hn::Rebind<hwy::UnsignedFromSize<sizeof(T)>, Tag<T>> words;
  if constexpr (kConvertsByLane<T>) {
    float lanes[kLanes<T>];
    uint16_t bits[kLanes<T>];
    hn::StoreU(v, Tag<T>(), lanes);
    for (int i = 0; i < kLanes<T>; ++i) bits[i] = Narrow<T>(lanes[i]).bits;
    StoreLanes(hn::LoadU(words, bits), words, &to->bits, count);
  } else if constexpr (kIsHalf<T>) {
    using Half = std::conditional_t<std::is_same_v<T, Float16>, hwy::float16_t, hwy::bfloat16_t>;
    StoreLanes(hn::BitCast(words, hn::DemoteTo(hn::Rebind<Half, Tag<T>>(), v)), words, &to->bits,
               count);
  } else if constexpr (std::is_same_v<T, Accum<T>>) {
    StoreLanes(v, Tag<T>(), to, count);
  } else {
    StoreLanes(hn::TruncateTo(words, hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), v)), words,
               reinterpret_cast<std::make_unsigned_t<T>*>(to), count);
  }
}

// Calls `visit(col, count)` for each vector of a row, with AllLanes for the whole ones.
template <class T, class Visitor>
HWY_INLINE void ForEachVector(int64_t width, Visitor visit) {
  int64_t col = 0;
  for (; col + kLanes<T> <= width; col += kLanes<T>) visit(col, AllLanes{});
  if (col < width) visit(col, width - col);
}

// Columns whose sums stay in registers together: whole vectors, or the rest of a row.
template <class T, int kSize, class Count = AllLanes>
struct Tile {
  static constexpr int kVectors = kSize;

  int64_t first;
  Count count = {};

  HWY_INLINE int64_t Col(int vector) const { return first + vector * kLanes<T>; }
};

// Covers a row with the widest tiles that fit.
template <class T, int kMaxVectors, class Visitor>
HWY_INLINE void ForEachTile(int64_t width, Visitor visit, int64_t col = 0) {
  for (; col + kMaxVectors * kLanes<T> <= width; col += kMaxVectors * kLanes<T>) {
    visit(Tile<T, kMaxVectors>{col});
  }
  if (col == width) return;
  if constexpr (kMaxVectors > 1) {
    ForEachTile<T, kMaxVectors / 2>(width, visit, col);
  } else {
    visit(Tile<T, 1, int64_t>{col, width - col});
  }
}

// Calls `visit(size)`, with a constant if it is one of these, so that loops over it unroll.
template <int64_t... kUsual, class Visitor>
HWY_INLINE void VisitSize(int64_t size, Visitor visit) {
  const bool is_usual =
      ((size == kUsual && (visit(std::integral_constant<int64_t, kUsual>()), true)) || ...);
  if (!is_usual) visit(size);
}

// Converts a row between a tensor's type and its Accum type, either way.
template <class From, class To>
HWY_INLINE void ConvertRow(const From* from, To* to, int64_t width) {
  ForEachVector<From>(width, [=](int64_t col, auto count) HWY_ATTR {
    StoreNarrow(LoadWide(from + col, count), to + col, count);
  });
}

template <class A>
HWY_INLINE void AddRow(const A* from, A* to, int64_t width) {
  ForEachVector<A>(width, [=](int64_t col, auto count) HWY_ATTR {
    StoreNarrow(LoadWide(to + col, count) + LoadWide(from + col, count), to + col, count);
  });
}

// Far enough ahead to hide a miss to memory. It reaches into later runs, as most runs are short.
inline constexpr int kPrefetchEntries = 32;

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
HWY_INLINE V Combine(ExtremeReducer<kLargest>, V best, V value) {
  const V extreme = kLargest ? hn::Max(value, best) : hn::Min(value, best);
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    // A lane with every bit set is a NaN.
    return hn::Or(extreme, hn::VecFromMask(hn::DFromV<V>(), hn::IsEitherNaN(value, best)));
  } else {
    return extreme;
  }
}

template <class V>
HWY_INLINE V Combine(SumReducer, V total, V value) {
  return hn::Add(total, value);
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
