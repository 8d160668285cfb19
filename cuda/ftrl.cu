// Sums each row's gradients and takes its FTRL step in the same kernel.
#include "cc/engine/optimizers.h"
#include "cuda/reduce.cuh"

namespace tso::cuda {
namespace {

template <class T>
struct StepRow {
  const uint32_t* rows;
  FtrlState state;
  FtrlStep<T> step;

  template <int kSize>
  __device__ void operator()(int64_t run, int64_t col, const Pack<T, kSize>& grad) const {
    T* var_at = state.var.Row<T>(rows[run]) + col;
    T* accum_at = state.accum.Row<T>(rows[run]) + col;
    T* linear_at = state.linear.Row<T>(rows[run]) + col;
    auto var = LoadWide<kSize>(var_at), accum = LoadWide<kSize>(accum_at),
         linear = LoadWide<kSize>(linear_at);
#pragma unroll
    for (int i = 0; i < kSize; ++i) step(grad[i], var[i], accum[i], linear[i]);
    StoreNarrow(var, var_at);
    StoreNarrow(accum, accum_at);
    StoreNarrow(linear, linear_at);
  }
};

}  // namespace

void StepFtrl(Device& device, const Gather& grads, const uint32_t* rows, FtrlState state,
              FtrlSettings settings) {
  Visit<float, double>(state.var.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t width = state.var.cols;
    VisitPackSize<T>(
        {width}, {grads.table.data, state.var.data, state.accum.data, state.linear.data},
        [&](auto size) {
          ReduceRuns(device, grads.runs, width, RowFold<T, decltype(size)::value>{{}, grads},
                     StepRow<T>{rows, state, FtrlStep<T>(settings)});
        });
  });
}

const Implement<FtrlArgs> kFtrl(engine::Run);

}  // namespace tso::cuda
