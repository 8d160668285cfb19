// Reductions of gathered rows: message passing, and most gradients.
#include "cc/cpu/device.h"
#include "cc/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/reduce.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct ReadWeighted : ReadRow<T> {
  const Accum<T>* weights;

  template <class Count>
  HWY_INLINE Vec<T> operator()(int64_t, int64_t entry, int64_t offset, int64_t col,
                               Count count) const {
    return hn::Mul(hn::Set(Tag<T>(), weights[entry]), LoadWide(this->table + offset + col, count));
  }
};

template <class T>
struct ReadMatching {
  static constexpr int kMaxVectors = 8;

  const T* table;
  const T* row_keys;
  ConstMatrix run_keys;

  HWY_INLINE void Prefetch(int64_t, int64_t offset, int64_t col, int64_t width) const {
    PrefetchTile(table + offset + col, width);
    PrefetchTile(row_keys + offset + col, width);
  }

  template <class Count>
  HWY_INLINE Vec<T> operator()(int64_t run, int64_t, int64_t offset, int64_t col,
                               Count count) const {
    const auto equal = hn::Eq(LoadWide(row_keys + offset + col, count),
                              LoadWide(run_keys.Row<T>(run) + col, count));
    return hn::IfThenElseZero(equal, LoadWide(table + offset + col, count));
  }
};

}  // namespace

void Reduce(Device& device, const Gather& gather, Reduction reduction, Matrix out) {
  const bool mean = reduction == Reduction::kMean;
  Visit<Float16, BFloat16, float, double, int32_t, int64_t>(out.dtype, [&](auto element) {
    using T = decltype(element);
    const ReadRow<T> read{gather.table.Row<T>(0)};
    if constexpr (!std::is_integral_v<T>) {
      if (const auto* weights = static_cast<const Accum<T>*>(gather.weights)) {
        return ReduceAndStore<T, SumReducer>(device, gather, ReadWeighted<T>{read, weights}, mean,
                                             out);
      }
    }
    VisitReducer(reduction, [&](auto reducer) {
      ReduceAndStore<T, decltype(reducer)>(device, gather, read, mean, out);
    });
  });
}

void SumMatching(Device& device, const Gather& gather, ConstMatrix row_keys, ConstMatrix run_keys,
                 Matrix out) {
  VisitFloat(out.dtype, [&](auto element) {
    using T = decltype(element);
    const ReadMatching<T> read{gather.table.Row<T>(0), row_keys.Row<T>(0), run_keys};
    ReduceAndStore<T, SumReducer>(device, gather, read, /*mean=*/false, out);
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Device::Reduce(const Gather& gather, Reduction reduction, Matrix out) {
  TSO_DISPATCH(Reduce)(*this, gather, reduction, out);
}

void Device::SumMatching(const Gather& gather, ConstMatrix row_keys, ConstMatrix run_keys,
                         Matrix out) {
  TSO_DISPATCH(SumMatching)(*this, gather, row_keys, run_keys, out);
}

}  // namespace tso::cpu
#endif
