// Reduces gathered rows by sum, mean, max or min, which serves message passing and most gradients.
// A team of threads takes each run, a pack of columns to a thread, as reduce.cuh describes.
#include "cuda/reduce.cuh"

namespace tso::cuda {

void Device::Reduce(const Gather& gather, Reduction reduction, Matrix out) {
  Visit<Float16, BFloat16, float, double, int32_t, int64_t>(out.dtype, [&](auto element) {
    using T = decltype(element);
    VisitPackSize<T>({out.cols}, {gather.table.data, out.data}, [&](auto size) {
      VisitReducer(reduction, [&](auto reducer) {
        using Fold = RowFold<T, decltype(size)::value, decltype(reducer)>;
        ReduceRuns(*this, gather.runs, out.cols, Fold{{}, gather},
                   StoreRun<T>{gather.runs, reduction == Reduction::kMean, out});
      });
    });
  });
}

}  // namespace tso::cuda
