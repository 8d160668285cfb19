// Sums of packed rows.
#include "cc/engine/pack_rows.h"
#include "cc/engine/packed_bag.h"
#include "cuda/addressed.cuh"

namespace tso::cuda {
namespace {

template <class P, int kSize>
struct PackedFold : PackFold<float, kSize, SumReducer> {
  // Where a thread takes several codes, rows lie a multiple of their bytes apart.
  using Word = Pack<uint8_t, Max(kSize / P::kCodesPerByte, 1)>;

  AddressedRows rows;

  __device__ Pack<float, kSize> Load(int64_t run, int64_t entry, int64_t col) const {
    const uint32_t dim = rows.widths[run];
    if (col >= dim) return this->Identity();
    const auto* row = static_cast<const uint8_t*>(rows.rows[entry]);
    const Word codes = *reinterpret_cast<const Word*>(row + col / P::kCodesPerByte);
    using Words = Pack<Word, sizeof(typename P::Factors) / sizeof(Word)>;
    Words words;
    for (size_t i = 0; i < sizeof(Words) / sizeof(Word); ++i) {
      words[i] = reinterpret_cast<const Word*>(row + P::CodeBytes(dim))[i];
    }
    const auto factors = BitCast<typename P::Factors>(words);
    Pack<float, kSize> values;
    for (int i = 0; i < kSize; ++i) {
      values[i] = factors.Value(P::Code(codes.lanes, kSize == 1 ? col % P::kCodesPerByte : i));
    }
    return this->Weighted(values, rows.weights, entry);
  }
};

}  // namespace

// In hashed_bag.cu.
void SumBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags,
             const void* divisors);
void MaxBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags);

void SumPacked(Device& device, const AddressedRows& rows, int bits, const AddressedSums& sums) {
  VisitPacking(bits, [&](auto packing) {
    VisitPackSize<float>({rows.bounds.granule}, {}, [&](auto size) {
      ReduceRuns(device, rows.runs, rows.bounds.max_width,
                 PackedFold<decltype(packing), decltype(size)::value>{{}, rows},
                 StoreAddressed{rows.widths, sums});
    });
  });
}

const Implement<PackRowsArgs> kPackRows(engine::Run);
const Implement<PackedBagsArgs> kPackedBags(engine::Run);

}  // namespace tso::cuda
