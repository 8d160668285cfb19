// Sums each row's gradients and takes its FTRL step while the sum is at hand.
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"
#include "cc/engine/optimizers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/ftrl.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// FtrlStep for the usual power of one half, operation for operation.
template <class T, class Count>
HWY_INLINE void StepLanes(const FtrlStep<T>& step, Vec<T> grad, T* var_at, T* accum_at,
                          T* linear_at, Count count) {
  const Tag<T> d;
  const Vec<T> lr = hn::Set(d, step.lr), l1 = hn::Set(d, step.l1);
  const Vec<T> var = LoadWide(var_at, count), old_accum = LoadWide(accum_at, count);
  const Vec<T> accum = old_accum + grad * grad;
  const Vec<T> before = hn::Sqrt(old_accum), after = hn::Sqrt(accum);
  const Vec<T> linear =
      LoadWide(linear_at, count) +
      (grad + hn::Set(d, step.twice_shrinkage) * var - (after - before) / lr * var);
  const Vec<T> denominator = after / lr + hn::Set(d, step.twice_l2);
  const auto pruned = hn::Or(hn::Le(hn::Abs(linear), l1), hn::Eq(denominator, hn::Zero(d)));
  StoreNarrow(hn::IfThenZeroElse(pruned, (hn::CopySign(l1, linear) - linear) / denominator), var_at,
              count);
  StoreNarrow(accum, accum_at, count);
  StoreNarrow(linear, linear_at, count);
}

template <class T>
void StepRows(Device& device, const Gather& grads, const uint32_t* rows, FtrlState state,
              FtrlStep<T> step) {
  constexpr int kPrefetchRuns = 16;
  const int64_t width = state.var.cols;
  const int64_t last_run = grads.runs.count - 1;
  const auto finish = [=](int64_t run, const T* grad) HWY_ATTR {
    const uint32_t ahead = rows[std::min(run + kPrefetchRuns, last_run)];
    for (const Matrix& slot : {state.var, state.accum, state.linear}) {
      PrefetchRow(slot.Row<T>(ahead), std::min<int64_t>(width, 64));
    }
    T* var = state.var.Row<T>(rows[run]);
    T* accum = state.accum.Row<T>(rows[run]);
    T* linear = state.linear.Row<T>(rows[run]);
    if (!step.UsesSquareRoot()) {
      for (int64_t col = 0; col < width; ++col) step(grad[col], var[col], accum[col], linear[col]);
      return;
    }
    ForEachVector<T>(width, [&](int64_t col, auto count) HWY_ATTR {
      StepLanes(step, hn::Load(Tag<T>(), grad + col), var + col, accum + col, linear + col, count);
    });
  };
  ReduceRows<T, SumReducer>(device, grads, ReadRow<T>{grads.table.Row<T>(0)}, finish);
}

}  // namespace

void StepFtrl(Device& device, const Gather& grads, const uint32_t* rows, FtrlState state,
              FtrlSettings settings) {
  Visit<float, double>(state.var.dtype, [&](auto element) {
    StepRows(device, grads, rows, state, FtrlStep<decltype(element)>(settings));
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void StepFtrl(Device& device, const Gather& grads, const uint32_t* rows, FtrlState state,
              FtrlSettings settings) {
  TSO_DISPATCH(StepFtrl)(device, grads, rows, state, settings);
}

const Implement<FtrlArgs> kFtrl(engine::Run);

}  // namespace tso::cpu
#endif
