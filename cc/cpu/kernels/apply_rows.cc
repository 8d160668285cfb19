// An optimizer's step. It sums each row's gradients, and applies the rule while the sum is at hand.
// A run is the gradients of one row. Threads share the runs, and a long run is cut into fixed
// chunks, as reduce-inl.h describes.
#include "cc/engine/apply_rows.h"

#include "cc/cpu/device.h"
#include "cc/cpu/kernels/shared_kernels.h"
#include "cc/cpu/kernels/step_tables.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/apply_rows.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/addressed-inl.h"
#include "cc/cpu/kernels/update-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

template <class T, class Rule>
auto Stepper(const RowUpdate* updates, const RowSteps::Place* places, int64_t count, Rule rule) {
  constexpr int kPrefetchRuns = 16;
  return [=](int64_t run, Accum<T>* grad) HWY_ATTR {
    const RowSteps::Place ahead = places[std::min(run + kPrefetchRuns, count - 1)];
    const Matrix& later = updates[ahead.update].var;
    PrefetchRow(later.Row<T>(ahead.row), std::min<int64_t>(later.cols, 64));
    PrefetchSlots<T, Rule>(updates[ahead.update], ahead.row);

    const RowUpdate& update = updates[places[run].update];
    if (update.var.cols > 0) StepSummedRow<T>(update, rule, places[run].row, grad);
  };
}

}  // namespace

void StepRows(Device& device, const AddressedRows& grads, const RowSteps& steps) {
  VisitFloat(steps.first.var.dtype, [&](auto element) {
    using T = decltype(element);
    using A = Accum<T>;
    VisitRule<A>(steps.first.rule, steps.first.settings, [&](auto rule) {
      const auto step = Stepper<T>(steps.updates, steps.places, grads.runs.count, rule);
      if constexpr (std::is_same_v<T, float>) {
        SumAddressed<T>(device, grads, step);
      } else {
        // The rarer types pay a tenth more for a call, which spares compiling a sum for each rule.
        const std::function<void(int64_t, A*)> call = step;
        Visit<T, A>(grads.dtype, [&](auto grad) {
          SumAddressed<decltype(grad)>(device, grads, std::cref(call));
        });
      }
    });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void StepRows(Device& device, const AddressedRows& grads, const RowSteps& steps) {
  TSO_DISPATCH(StepRows)(device, grads, steps);
}

namespace {

void ApplyRowsToEach(Device& device, const ApplyRowsToEachArgs& args) {
  if (!StepByTable(device, args)) engine::Run(device, args);
}

void ApplyRows(Device& device, const ApplyRowsArgs& args) { ApplyRowsToEach(device, {{args}}); }

}  // namespace

const Implement<ApplyRowsArgs> kApplyRows(ApplyRows);
const Implement<ApplyRowsToEachArgs> kApplyRowsToEach(ApplyRowsToEach);

}  // namespace tso::cpu
#endif
