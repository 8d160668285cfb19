// Applies an optimizer's rule to one row, whose gradient has been summed.
#if defined(TSO_CPU_UPDATE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_UPDATE_INL_H_
#undef TSO_CPU_UPDATE_INL_H_
#else
#define TSO_CPU_UPDATE_INL_H_
#endif

#include "cc/core/apply_rows.h"
#include "cc/cpu/simd/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// Rounds a row that starts at word `first` of the random stream, anywhere within a Philox block.
template <class T>
HWY_NOINLINE void StoreByChance(const float* values, int64_t width, const Philox& philox,
                                int64_t first, T* out) {
  constexpr int64_t kPiece = kBatch / 2;
  const int64_t skipped = first % 4;
  uint32_t random[kBatch];
  for (int64_t col = 0; col < width; col += kPiece) {
    const int64_t count = std::min(kPiece, width - col);
    GenerateWords(philox, first - skipped + col, skipped + count, random, [](int64_t, int64_t) {});
    CastBatch(values + col, random + skipped, count, out + col);
  }
}

// Here and below, `grad` is aligned, and zero from the row's end to the end of a vector.
template <class A>
HWY_INLINE bool IsZero(const A* grad, int64_t width) {
  const Tag<A> d;
  for (int64_t col = 0; col < width; col += kLanes<A>) {
    if (!hn::AllTrue(d, hn::Load(d, grad + col) == hn::Zero(d))) return false;
  }
  return true;
}

template <class A>
HWY_INLINE A SumOfSquares(const A* grad, int64_t width) {
  const Tag<A> d;
  Vec<A> squares = hn::Zero(d);
  for (int64_t col = 0; col < width; col += kLanes<A>) {
    const Vec<A> values = hn::Load(d, grad + col);
    squares += values * values;
  }
  return hn::ReduceSum(d, squares);
}

// A half type's new values replace `grad`, to be rounded together.
template <class T, class Rule>
HWY_INLINE void StepRow(const RowUpdate& update, const Rule rule, int64_t row, Accum<T>* grad) {
  using A = Accum<T>;
  constexpr int kSlots = Rule::kSlots;
  const Tag<T> d;
  const int64_t width = update.var.cols;
  const A decay = update.decay;
  T* var = update.var.Row<T>(row);
  A* slot_rows[kMaxSlots];
  for (int s = 0; s < kSlots; ++s) slot_rows[s] = update.SlotRow<A>(s, row);
  ForEachVector<T>(width, [&](int64_t col, auto count) HWY_ATTR {
    HWY_ALIGN A grads[kLanes<T>], weights[kLanes<T>], slots[kMaxSlots][kLanes<T>];
    hn::Store(hn::Load(d, grad + col), d, grads);
    hn::Store(LoadWide(var + col, count), d, weights);
    for (int s = 0; s < kSlots; ++s) {
      hn::Store(LoadWide(slot_rows[s] + col, count), d, slots[s]);
    }
    // The compiler makes this loop one vector step, which lets a GPU share the scalar rule.
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      A state[kMaxSlots], weight = Decayed(weights[lane], decay);
      for (int s = 0; s < kSlots; ++s) state[s] = slots[s][lane];
      rule(grads[lane], weight, state);
      for (int s = 0; s < kSlots; ++s) slots[s][lane] = state[s];
      weights[lane] = weight;
    }
    for (int s = 0; s < kSlots; ++s) {
      StoreNarrow(hn::Load(d, slots[s]), slot_rows[s] + col, count);
    }
    if constexpr (kIsHalf<T>) {
      hn::Store(hn::Load(d, weights), d, grad + col);
    } else {
      StoreNarrow(hn::Load(d, weights), var + col, count);
    }
  });
  if constexpr (kIsHalf<T>) StoreByChance(grad, width, update.random, row * width, var);
}

// The whole step of one row: whether it takes any, its own state, and its elements.
template <class T, class Rule>
HWY_INLINE void StepSummedRow(const RowUpdate& update, const Rule rule, int64_t row,
                              Accum<T>* grad) {
  const int64_t width = update.var.cols;
  if (update.skip_zero_rows && IsZero(grad, width)) return;
  if constexpr (Rule::kHasRowState) {
    const Accum<T> mean_square = SumOfSquares(grad, width) / width;
    StepRow<T>(update, rule.ForRow(mean_square, update.RowState(row)), row, grad);
  } else {
    StepRow<T>(update, rule, row, grad);
  }
}

template <class T, class Rule>
HWY_INLINE void PrefetchSlots(const RowUpdate& update, int64_t row) {
  const int64_t width = std::min<int64_t>(update.var.cols, 64);
  for (int s = 0; s < Rule::kSlots; ++s) PrefetchRow(update.SlotRow<Accum<T>>(s, row), width);
  if constexpr (Rule::kHasRowState) hwy::Prefetch(&update.RowState(row));
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
