// Sums from the rows of many matrices into the rows of many others. Teams are sized for the widest
// row, and the threads past the end of a narrower one do nothing.
#include "cuda/addressed.cuh"

namespace tso::cuda {
namespace {

template <class T, int kSize>
struct AddressedFold : PackFold<T, kSize, SumReducer> {
  struct Entry {
    const T* row;
    Accum<T> weight;
    Pack<T, kSize> values;
  };

  AddressedRows rows;

  __device__ bool Reaches(int64_t run, int64_t col) const { return col < rows.widths[run]; }

  __device__ void Index(Entry& e, int64_t, int64_t entry) const {
    e.row = static_cast<const T*>(rows.rows[entry]);
    e.weight = this->Weight(rows.weights, entry);
  }
  __device__ void Load(Entry& e, int64_t, int64_t col) const {
    e.values = LoadPack<kSize>(e.row + col);
  }
  __device__ void Add(Pack<Accum<T>, kSize>& state, const Entry& e, int64_t, int64_t) const {
    this->MergeWeighted(state, Widened(e.values), e.weight);
  }
};

}  // namespace

void SumAddressed(Device& device, const AddressedRows& rows, const StoreAddressed& store) {
  VisitFloat(rows.dtype, [&](auto element) {
    using T = decltype(element);
    VisitPackSize<T>({rows.bounds.granule}, {}, [&](auto size) {
      ReduceRuns(device, rows.runs, rows.bounds.max_width,
                 AddressedFold<T, decltype(size)::value>{{}, rows}, store, rows.longest_run);
    });
  });
}

void Device::Reduce(const AddressedRows& rows, const AddressedSums& sums) {
  SumAddressed(*this, rows, {rows.widths, sums});
}

}  // namespace tso::cuda
