// Sums rows of 8-bit or 4-bit codes, which are unpacked in registers. A bag is one run. Threads
// share the runs, and a long run is cut into fixed chunks, as reduce-inl.h describes.
#include "cc/cpu/device.h"
#include "cc/cpu/kernels/direct.h"
#include "cc/cpu/kernels/shared_kernels.h"
#include "cc/cpu/simd/dispatch.h"
#include "cc/engine/pack_rows.h"
#include "cc/engine/packed_bag.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/packed.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/direct-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

using Floats = Vec<float>;

struct FactorLanes {
  Floats scale, bias;
};

template <class P>
HWY_INLINE FactorLanes LoadFactors(const uint8_t* row, int64_t dim) {
  const Tag<float> d;
  const auto factors = P::FactorsOf(row, dim);
  if constexpr (P::kBits == 8 || kConvertsByLane<Float16>) {
    return {hn::Set(d, Widen(factors.scale)), hn::Set(d, Widen(factors.bias))};
  } else {
    const hn::Rebind<hwy::float16_t, Tag<float>> halves;
    const hn::Repartition<uint32_t, decltype(halves)> pairs;
    const Floats both =
        hn::PromoteTo(d, hn::BitCast(halves, hn::Set(pairs, BitCast<uint32_t>(factors))));
    return {hn::DupEven(both), hn::DupOdd(both)};
  }
}

// A tile is a stretch of a row's bytes. With 4 bits, the even and odd columns are summed apart.
template <class P>
class PackedFold {
 public:
  static int64_t StateSize(const AddressedRows& rows) {
    return P::kCodesPerByte * RoundUp(P::CodeBytes(rows.bounds.max_width), kLanes<float>);
  }

  explicit PackedFold(const AddressedRows& rows)
      : rows_(rows), last_entry_(int64_t{rows.runs.starts[rows.runs.count]} - 1) {}

  HWY_NOINLINE void operator()(int64_t run, int64_t begin, int64_t end, float* sums) const {
    const int64_t dim = rows_.widths[run];
    ForEachTile<float, 8 / P::kCodesPerByte>(
        P::CodeBytes(dim), [&](auto tile) HWY_ATTR { FoldTile(begin, end, dim, tile, sums); });
  }

  void Merge(const float* later, float* sums) const { AddRow(later, sums, StateSize(rows_)); }

 private:
  // Summing the biases apart spares an addition for each vector. They cancel much of the rest, so
  // they join it before either grows large enough to lose digits.
  static constexpr int64_t kEntriesApart = 32;

  HWY_INLINE const uint8_t* Row(int64_t entry) const {
    return static_cast<const uint8_t*>(rows_.rows[entry]);
  }

  template <class Tile>
  HWY_INLINE void FoldTile(int64_t e, int64_t end, int64_t dim, Tile tile, float* sums) const {
    const Tag<float> d;
    const hn::Rebind<int32_t, Tag<float>> words;
    const hn::Rebind<uint8_t, Tag<float>> bytes;
    const float* weights = static_cast<const float*>(rows_.weights);
    Floats totals[P::kCodesPerByte * Tile::kVectors];
    for (Floats& total : totals) total = hn::Zero(d);
    while (e < end) {
      Floats biases = hn::Zero(d), products[P::kCodesPerByte * Tile::kVectors];
      for (Floats& product : products) product = hn::Zero(d);
      for (const int64_t stop = std::min(end, e + kEntriesApart); e < stop; ++e) {
        const uint8_t *row = Row(e), *ahead = Row(std::min(e + kPrefetchEntries, last_entry_));
        PrefetchTile(ahead + tile.first, Tile::kVectors * kLanes<float>);
        hwy::Prefetch(ahead + P::RowBytes(dim) - 1);
        auto [scale, bias] = LoadFactors<P>(row, dim);
        if (weights) scale *= hn::Set(d, weights[e]), bias *= hn::Set(d, weights[e]);
        biases += bias;
        for (int v = 0; v < Tile::kVectors; ++v) {
          const auto codes = hn::PromoteTo(words, LoadLanes(bytes, row + tile.Col(v), tile.count));
          if constexpr (P::kBits == 8) {
            products[v] = hn::MulAdd(hn::ConvertTo(d, codes), scale, products[v]);
          } else {
            const Floats even = hn::ConvertTo(d, codes & hn::Set(words, P::kLargestCode));
            const Floats odd = hn::ConvertTo(d, hn::ShiftRight<P::kBits>(codes));
            products[2 * v] = hn::MulAdd(even, scale, products[2 * v]);
            products[2 * v + 1] = hn::MulAdd(odd, scale, products[2 * v + 1]);
          }
        }
      }
      for (size_t v = 0; v < std::size(totals); ++v) totals[v] += products[v] + biases;
    }
    for (int v = 0; v < Tile::kVectors; ++v) {
      if constexpr (P::kBits == 8) {
        hn::Store(totals[v], d, sums + tile.Col(v));
      } else {
        hn::StoreInterleaved2(totals[2 * v], totals[2 * v + 1], d, sums + 2 * tile.Col(v));
      }
    }
  }

  AddressedRows rows_;
  int64_t last_entry_;
};

}  // namespace

void SumPacked(Device& device, const AddressedRows& rows, int bits, const AddressedSums& out) {
  VisitPacking(bits, [&](auto packing) {
    using Fold = PackedFold<decltype(packing)>;
    ReduceRuns<float>(
        device, rows.runs, Fold::StateSize(rows), [&](int) HWY_ATTR { return Fold(rows); },
        StoreAddressed<float>{rows.widths, out, rows.runs.count - 1});
  });
}

bool SumPackedDirectly(Device& device, const Collection& collection,
                       const std::vector<Feature>& features) {
  bool allowed = true;
  VisitPacking(collection.bits, [&](auto packing) {
    allowed = SumDirectlyWith<PackedFold<decltype(packing)>, float>(device, collection, features);
  });
  return allowed;
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void SumPacked(Device& device, const AddressedRows& rows, int bits, const AddressedSums& sums) {
  TSO_DISPATCH(SumPacked)(device, rows, bits, sums);
}

bool SumPackedDirectly(Device& device, const Collection& collection,
                       const std::vector<Feature>& features) {
  return TSO_DISPATCH(SumPackedDirectly)(device, collection, features);
}

void PoolPacked(Device& device, const PackedBagsArgs& args) {
  const CollectionTable table{args.layout.hash, false, args.out.cols, {{args.packed.data, 0}}};
  if (!PoolDirectly(device, args.bags, table, args.bits, args.out)) engine::Run(device, args);
}

const Implement<PackRowsArgs> kPackRows(engine::Run);
const Implement<PackedBagsArgs> kPackedBags(PoolPacked);

}  // namespace tso::cpu
#endif
