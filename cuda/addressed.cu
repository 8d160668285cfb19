// Sums from the rows of many matrices into the rows of many others. Teams are sized for the widest
// row, and the threads past the end of a narrower one do nothing.
#include "cuda/reduce.cuh"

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

struct StoreAddressed {
  const uint32_t* widths;
  AddressedSums out;

  template <class A, int kSize>
  __device__ void operator()(int64_t run, int64_t col, const Pack<A, kSize>& sum) const {
    if (col >= widths[run]) return;
    const A divisor = out.divisors ? static_cast<const A*>(out.divisors)[run] : 1;
    void* row = out.rows[run];
    if constexpr (std::is_same_v<A, float>) {
      if (out.dtype == DType::kFloat16) {
        return StoreQuotient(sum, divisor, static_cast<Float16*>(row) + col);
      }
      if (out.dtype == DType::kBFloat16) {
        return StoreQuotient(sum, divisor, static_cast<BFloat16*>(row) + col);
      }
    }
    StoreQuotient(sum, divisor, static_cast<A*>(row) + col);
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
