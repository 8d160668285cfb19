// An optimizer's step. It needs a whole row's gradient before it can move any element, so one
// kernel sums the gradients, and a second takes the step and rounds it, with a team of threads for
// each row.
#include "cc/engine/apply_rows.h"
#include "cuda/addressed.cuh"
#include "cuda/shared_kernels.cuh"

namespace tso::cuda {
namespace {

// A row for each run, with room for the widest.
template <class A>
ConstMatrix SummedRows(Device& device, const AddressedRows& grads) {
  const int64_t count = grads.runs.count, width = grads.bounds.max_width;
  const Matrix sums = MatrixOf(device.scratch().Allocate<A>(count * width), count, width);
  SumAddressed(device, grads, {grads.widths, {nullptr, sums.dtype}, sums});
  return sums;
}

// Indexing the words at run time would put them in local memory.
__device__ uint32_t WordOf(const PhiloxBlock& block, int i) {
  const auto [first, second, third, fourth] = block.words;
  return i == 0 ? first : i == 1 ? second : i == 2 ? third : fourth;
}

template <class T, int kSize>
__device__ void StoreMoved(const Pack<Accum<T>, kSize>& moved, const RowUpdate& update,
                           int64_t position) {
  Pack<T, kSize> stored;
  PhiloxBlock random{};
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if constexpr (kIsHalf<T>) {
      // A full pack starts on a Philox block.
      if (i % 4 == 0) random = update.random((position + i) / 4);
      stored[i] = Round<T>(moved[i], ByChance{WordOf(random, kSize == 1 ? position % 4 : i % 4)});
    } else {
      stored[i] = moved[i];
    }
  }
  *reinterpret_cast<Pack<T, kSize>*>(update.var.Row<T>(0) + position) = stored;
}

template <class T, int kSize, class Rule>
__device__ void StepPack(const RowUpdate& update, const Rule& rule, int64_t row, int64_t col,
                         const Pack<Accum<T>, kSize>& grad) {
  using A = Accum<T>;
  Pack<A, kSize> var = LoadWide<kSize>(update.var.Row<T>(row) + col), slots[kMaxSlots];
  for (int s = 0; s < Rule::kSlots; ++s)
    slots[s] = LoadWide<kSize>(update.SlotRow<A>(s, row) + col);
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    A state[kMaxSlots];
    for (int s = 0; s < Rule::kSlots; ++s) state[s] = slots[s][i];
    var[i] = Decayed(var[i], A(update.decay));
    rule(grad[i], var[i], state);
    for (int s = 0; s < Rule::kSlots; ++s) slots[s][i] = state[s];
  }
  for (int s = 0; s < Rule::kSlots; ++s) StoreNarrow(slots[s], update.SlotRow<A>(s, row) + col);
  StoreMoved<T>(var, update, row * update.var.cols + col);
}

// A team takes a row.
template <class T, int kSize, class Rule>
__global__ void StepRowsKernel(HasFault stopped, Teams teams, ConstMatrix sums,
                               const uint32_t* widths, const RowUpdate* updates,
                               const RowSteps::Place* places, Rule rule) {
  using A = Accum<T>;
  if (stopped()) return;
  const int64_t run = teams.Task(), first = teams.FirstPack() * kSize,
                stride = teams.size() * kSize;
  const RowSteps::Place place = places[Min(run, sums.rows - 1)];
  const RowUpdate update = updates[place.update];
  const int64_t width = run < sums.rows ? widths[run] : 0;
  A squares = 0, nonzero = 0;
  for (int64_t col = first; col < width; col += stride) {
    const auto grad = LoadWide<kSize>(sums.Row<A>(run) + col);
    for (int i = 0; i < kSize; ++i) squares += grad[i] * grad[i], nonzero += grad[i] != 0;
  }
  const bool steps = (teams.Sum(nonzero) > 0 || !update.skip_zero_rows) && width > 0;
  const auto step_by = [&](const auto& row_rule) {
    for (int64_t col = first; steps && col < width; col += stride) {
      StepPack<T>(update, row_rule, place.row, col, LoadWide<kSize>(sums.Row<A>(run) + col));
    }
  };
  if constexpr (Rule::kHasRowState) {
    squares = teams.Sum(squares);
    // One thread advances the row's state, and adding zeros to its answer tells the others.
    const A lr =
        first == 0 && steps ? rule.ForRow(squares / width, update.RowState(place.row)).lr : 0;
    step_by(SgdRule<A>{{}, teams.Sum(lr)});
  } else {
    step_by(rule);
  }
}

}  // namespace

void StepRows(Device& device, const AddressedRows& grads, const RowSteps& steps) {
  VisitFloat(steps.first.var.dtype, [&](auto element) {
    using T = decltype(element);
    const ConstMatrix sums = SummedRows<Accum<T>>(device, grads);
    VisitPackSize<T>({steps.bounds.granule}, {}, [&](auto size) {
      constexpr int kSize = decltype(size)::value;
      const Teams teams(sums.cols / kSize);
      VisitRule<Accum<T>>(steps.first.rule, steps.first.settings, [&](auto rule) {
        device.Launch(StepRowsKernel<T, kSize, decltype(rule)>, teams.BlocksFor(sums.rows), 1,
                      device.stopped(), teams, sums, grads.widths, steps.updates, steps.places,
                      rule);
      });
    });
  });
}

const Implement<ApplyRowsArgs> kApplyRows(engine::Run);
const Implement<ApplyRowsToEachArgs> kApplyRowsToEach(engine::Run);

}  // namespace tso::cuda
