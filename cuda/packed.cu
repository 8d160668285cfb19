// Sums rows of 8-bit or 4-bit codes, which are unpacked in registers. A bag is one run. A team of
// threads takes each run, a pack of columns to a thread, as reduce.cuh describes.
#include "cc/engine/pack_rows.h"
#include "cc/engine/packed_bag.h"
#include "cuda/addressed.cuh"
#include "cuda/shared_kernels.cuh"

namespace tso::cuda {
namespace {

template <class P, int kSize>
struct PackedFold : PackFold<float, kSize, SumReducer> {
  // Where a thread takes several codes, rows lie a multiple of their bytes apart.
  using Word = std::conditional_t<kSize == 1, uint8_t,
                                  std::conditional_t<P::kBits == 4, uint16_t, uint32_t>>;
  using Words = Pack<Word, sizeof(typename P::Factors) / sizeof(Word)>;

  struct Entry {
    const uint8_t* row;
    float weight;
    Word codes;
    Words factors;
  };

  AddressedRows rows;

  __device__ bool Reaches(int64_t run, int64_t col) const { return col < rows.widths[run]; }

  __device__ void Index(Entry& e, int64_t, int64_t entry) const {
    e.row = static_cast<const uint8_t*>(rows.rows[entry]);
    e.weight = this->Weight(rows.weights, entry);
  }
  __device__ void Load(Entry& e, int64_t run, int64_t col) const {
    e.codes = *reinterpret_cast<const Word*>(e.row + col / P::kCodesPerByte);
    const auto* factors = reinterpret_cast<const Word*>(e.row + P::CodeBytes(rows.widths[run]));
    for (size_t i = 0; i < sizeof(Words) / sizeof(Word); ++i) e.factors[i] = factors[i];
  }
  __device__ void Add(Pack<float, kSize>& state, const Entry& e, int64_t, int64_t col) const {
    const auto factors = BitCast<typename P::Factors>(e.factors);
    Pack<float, kSize> values;
    for (int i = 0; i < kSize; ++i) {
      const int place = kSize == 1 ? col % P::kCodesPerByte : i;
      values[i] = factors.Value(e.codes >> place * P::kBits & P::kLargestCode);
    }
    this->MergeWeighted(state, values, e.weight);
  }
};

}  // namespace

void SumPacked(Device& device, const AddressedRows& rows, int bits, const AddressedSums& sums) {
  VisitPacking(bits, [&](auto packing) {
    VisitPackSize<float>({rows.bounds.granule}, {}, [&](auto size) {
      ReduceRuns(device, rows.runs, rows.bounds.max_width,
                 PackedFold<decltype(packing), decltype(size)::value>{{}, rows},
                 StoreAddressed{rows.widths, sums}, rows.longest_run);
    });
  });
}

const Implement<PackRowsArgs> kPackRows(engine::Run);
const Implement<PackedBagsArgs> kPackedBags(engine::Run);

}  // namespace tso::cuda
