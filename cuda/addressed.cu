// Sums from the rows of many matrices into the rows of many others. Teams are sized for the widest
// row, and the threads past the end of a narrower one do nothing.
#include "cuda/addressed.cuh"

namespace tso::cuda {
namespace {

template <class T, int kSize>
struct AddressedFold : PackFold<T, kSize, SumReducer> {
  AddressedRows rows;

  __device__ Pack<Accum<T>, kSize> Load(int64_t run, int64_t entry, int64_t col) const {
    if (col >= rows.widths[run]) return this->Identity();
    return this->Weighted(LoadWide<kSize>(static_cast<const T*>(rows.rows[entry]) + col),
                          rows.weights, entry);
  }
};

}  // namespace

void Device::Reduce(const AddressedRows& rows, const AddressedSums& sums) {
  VisitFloat(rows.dtype, [&](auto element) {
    using T = decltype(element);
    VisitPackSize<T>({rows.bounds.granule}, {}, [&](auto size) {
      ReduceRuns(*this, rows.runs, rows.bounds.max_width,
                 AddressedFold<T, decltype(size)::value>{{}, rows},
                 StoreAddressed{rows.widths, sums});
    });
  });
}

}  // namespace tso::cuda
