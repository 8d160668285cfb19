// Sums each row's gradients and takes its Adagrad step while the sum is at hand.
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"
#include "cc/engine/optimizers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/rowwise_adagrad.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/reduce-inl.h"
#include "cc/cpu/simd/rounding-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// Rounds a row that starts at word `first` of the random stream, anywhere within a Philox block.
template <class T>
void StoreByChance(const float* values, int64_t width, const Philox& philox, int64_t first,
                   T* out) {
  constexpr int64_t kPiece = kBatch / 2;
  const int64_t skipped = first % 4;
  uint32_t random[kBatch];
  for (int64_t col = 0; col < width; col += kPiece) {
    const int64_t count = std::min(kPiece, width - col);
    GenerateWords(philox, first - skipped + col, skipped + count, random);
    CastBatch(values + col, random + skipped, count, out + col);
  }
}

template <class T>
void StepAdagradRows(Device& device, const Gather& grads, const uint32_t* rows, AdagradStep step) {
  using A = Accum<T>;
  constexpr int kPrefetchRuns = 8;
  const int64_t width = step.var.cols, last_run = grads.runs.count - 1;
  const auto finish = [=](int64_t run, A* grad) HWY_ATTR {
    const Tag<T> d;
    const uint32_t ahead = rows[std::min(run + kPrefetchRuns, last_run)];
    PrefetchRow(step.var.Row<T>(ahead), std::min<int64_t>(width, 64));
    hwy::Prefetch(step.accum + ahead);

    Vec<T> squares = hn::Zero(d);
    for (int64_t col = 0; col < width; col += kLanes<T>) {
      const Vec<T> g = LoadWide(grad + col, width - col);
      squares += g * g;
    }
    const Vec<T> scale = hn::Set(d, step.Advance(rows[run], hn::ReduceSum(d, squares)));
    T* var = step.var.Row<T>(rows[run]);
    A* moved = grad;
    for (int64_t col = 0; col < width; col += kLanes<T>) {
      hn::Store(LoadWide(var + col, width - col) - scale * hn::Load(d, grad + col), d, moved + col);
    }
    if constexpr (kIsHalf<T>) {
      StoreByChance(moved, width, step.random, rows[run] * width, var);
    } else {
      ConvertRow(moved, var, width);
    }
  };
  ReduceRows<T, SumReducer>(device, grads, ReadRow<T>{grads.table.Row<T>(0)}, finish);
}

}  // namespace

void StepAdagrad(Device& device, const Gather& grads, const uint32_t* rows, AdagradStep step) {
  VisitFloat(step.var.dtype,
             [&](auto element) { StepAdagradRows<decltype(element)>(device, grads, rows, step); });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void StepAdagrad(Device& device, const Gather& grads, const uint32_t* rows, AdagradStep step) {
  TSO_DISPATCH(StepAdagrad)(device, grads, rows, step);
}

const Implement<RowwiseAdagradArgs> kRowwiseAdagrad(engine::Run);

}  // namespace tso::cpu
#endif
