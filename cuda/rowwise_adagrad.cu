// A step needs a whole row's gradient before it can move any element, so one kernel sums the
// gradients, and a second takes the step and rounds it.
#include "cc/engine/optimizers.h"
#include "cuda/reduce.cuh"

namespace tso::cuda {
namespace {

template <class A>
struct KeepSum {
  Matrix sums;

  template <int kSize>
  __device__ void operator()(int64_t run, int64_t col, const Pack<A, kSize>& sum) const {
    StoreNarrow(sum, sums.Row<A>(run) + col);
  }
};

template <class T, int kSize>
__device__ void StoreMoved(const Pack<Accum<T>, kSize>& moved, const AdagradStep& step,
                           int64_t position) {
  Pack<T, kSize> stored;
  PhiloxBlock random{};
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if constexpr (kIsHalf<T>) {
      // A full pack starts on a Philox block.
      if (i % 4 == 0) random = step.random((position + i) / 4);
      stored[i] = Round<T>(moved[i], ByChance{random.words[kSize == 1 ? position % 4 : i % 4]});
    } else {
      stored[i] = moved[i];
    }
  }
  *reinterpret_cast<Pack<T, kSize>*>(step.var.Row<T>(0) + position) = stored;
}

// A team takes a row.
template <class T, int kSize>
__global__ void StepAdagradKernel(Teams teams, ConstMatrix sums, const uint32_t* rows,
                                  AdagradStep step) {
  using A = Accum<T>;
  const int64_t run = teams.Task(), first = teams.FirstPack() * kSize,
                stride = teams.size() * kSize;
  const int64_t width = run < sums.rows ? sums.cols : 0;
  A squares = 0;
  for (int64_t col = first; col < width; col += stride) {
    const auto grad = LoadWide<kSize>(sums.Row<A>(run) + col);
    for (int i = 0; i < kSize; ++i) squares += grad[i] * grad[i];
  }
  squares = teams.Sum(squares);
  // One thread advances the row's sum, and adding zeros to its answer tells the others.
  const A scale = teams.Sum(first == 0 && width > 0 ? step.Advance(rows[run], squares) : A(0));
  for (int64_t col = first; col < width; col += stride) {
    const auto grad = LoadWide<kSize>(sums.Row<A>(run) + col);
    auto moved = LoadWide<kSize>(step.var.Row<T>(rows[run]) + col);
    for (int i = 0; i < kSize; ++i) moved[i] -= scale * grad[i];
    StoreMoved<T>(moved, step, rows[run] * width + col);
  }
}

}  // namespace

void StepAdagrad(Device& device, const Gather& grads, const uint32_t* rows, AdagradStep step) {
  VisitFloat(step.var.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t count = grads.runs.count, width = step.var.cols;
    const Matrix sums = MatrixOf(device.scratch().Allocate<Accum<T>>(count * width), count, width);
    VisitPackSize<T>({width}, {grads.table.data, step.var.data}, [&](auto size) {
      constexpr int kSize = decltype(size)::value;
      ReduceRuns(device, grads.runs, width, RowFold<T, kSize>{{}, grads}, KeepSum<Accum<T>>{sums});
      const Teams teams(width / kSize);
      device.Launch(StepAdagradKernel<T, kSize>, teams.BlocksFor(count), 1, teams,
                    ConstMatrix(sums), rows, step);
    });
  });
}

const Implement<RowwiseAdagradArgs> kRowwiseAdagrad(engine::Run);

}  // namespace tso::cuda
