// Sums rows that are given by their addresses.
#if defined(TSO_CPU_ADDRESSED_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_ADDRESSED_INL_H_
#undef TSO_CPU_ADDRESSED_INL_H_
#else
#define TSO_CPU_ADDRESSED_INL_H_
#endif

#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// Most of a batch's ids repeat, and their rows are in the cache. It takes this many ids to keep
// memory busy with the others.
inline constexpr int64_t kAddressesAhead = 80;

template <class T>
class AddressedFold {
 public:
  using A = Accum<T>;

  // Whole vectors, so that a sum is zero from its row's end to the end of one.
  static int64_t StateSize(const AddressedRows& rows) {
    return RoundUp(rows.bounds.max_width, kLanes<T>);
  }

  explicit AddressedFold(const AddressedRows& rows)
      : rows_(rows), last_entry_(int64_t{rows.runs.starts[rows.runs.count]} - 1) {}

  HWY_NOINLINE void operator()(int64_t run, int64_t begin, int64_t end, A* sums) const {
    const A* weights = static_cast<const A*>(rows_.weights);
    ForEachTile<T, 8>(rows_.widths[run], [&](auto tile) HWY_ATTR {
      if (weights) {
        FoldTile(begin, end, tile, sums, [=](int64_t e, Vec<T> values) HWY_ATTR {
          return hn::Set(Tag<T>(), weights[e]) * values;
        });
      } else {
        FoldTile(begin, end, tile, sums, [](int64_t, Vec<T> values) HWY_ATTR { return values; });
      }
    });
  }

  void Merge(const A* later, A* sums) const { AddRow(later, sums, StateSize(rows_)); }

 private:
  HWY_INLINE const T* Row(int64_t entry) const { return static_cast<const T*>(rows_.rows[entry]); }

  template <class Tile, class Scale>
  HWY_INLINE void FoldTile(int64_t begin, int64_t end, Tile tile, A* sums, Scale scale) const {
    const Tag<T> d;
    Vec<T> totals[Tile::kVectors];
    for (Vec<T>& total : totals) total = hn::Zero(d);
    for (int64_t e = begin; e < end; ++e) {
      PrefetchTile(Row(std::min(e + kAddressesAhead, last_entry_)) + tile.first,
                   Tile::kVectors * kLanes<T>);
      for (int v = 0; v < Tile::kVectors; ++v) {
        totals[v] += scale(e, LoadWide(Row(e) + tile.Col(v), tile.count));
      }
    }
    for (int v = 0; v < Tile::kVectors; ++v) hn::Store(totals[v], d, sums + tile.Col(v));
  }

  AddressedRows rows_;
  int64_t last_entry_;
};

// The rows of one feature lie too far apart in a concatenation for the hardware to foresee.
inline constexpr int64_t kPrefetchSums = 8;

template <class A>
HWY_INLINE void PrefetchSum(const void* out, int64_t width) {
  PrefetchTile(static_cast<const A*>(out), Min<int64_t>(width, 64));
}

template <class A>
HWY_INLINE void StoreSum(A* sums, A divisor, DType dtype, void* out, int64_t width) {
  if constexpr (std::is_same_v<A, float>) {
    if (dtype == DType::kFloat16)
      return StoreQuotient(sums, divisor, static_cast<Float16*>(out), width);
    if (dtype == DType::kBFloat16)
      return StoreQuotient(sums, divisor, static_cast<BFloat16*>(out), width);
  }
  StoreQuotient(sums, divisor, static_cast<A*>(out), width);
}

template <class A>
struct StoreAddressed {
  const uint32_t* widths;
  AddressedSums out;
  int64_t last_run;

  HWY_INLINE void operator()(int64_t run, A* sums) const {
    const int64_t ahead = std::min(run + kPrefetchSums, last_run);
    PrefetchSum<A>(out.rows[ahead], widths[ahead]);
    const A divisor = out.divisors ? static_cast<const A*>(out.divisors)[run] : 1;
    StoreSum(sums, divisor, out.dtype, out.rows[run], widths[run]);
  }
};

template <class T, class Finish>
void SumAddressed(Device& device, const AddressedRows& rows, Finish finish) {
  ReduceRuns<Accum<T>>(
      device, rows.runs, rows.bounds.max_width,
      [&](int) HWY_ATTR { return AddressedFold<T>(rows); }, finish);
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
