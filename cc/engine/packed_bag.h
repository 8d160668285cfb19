// Bags over a packed table. A device supplies SumPacked, and the float bag's SumBags and MaxBags.
#pragma once

#include "cc/core/packed.h"
#include "cc/engine/hashed_bag.h"

namespace tso::engine {

template <class Device>
void SumPackedBags(Device& device, const PackedBagsArgs& args, const Runs& runs) {
  const BagIds ids = args.bags.ids;
  const ConstMatrix packed = args.packed;
  const Matrix out = args.out;
  const uint8_t* zeros =
      Tabulate<uint8_t>(device, packed.cols, [] TSO_ON_DEVICE(int64_t) { return 0; });
  AddressedRows rows{
      runs,
      Tabulate<const void*>(device, ids.values.size,
                            [=] TSO_ON_DEVICE(int64_t i) {
                              return ids.IsPadding(i) ? zeros : packed.Row<uint8_t>(ids.values[i]);
                            }),
      Tabulate<uint32_t>(device, runs.count, [=] TSO_ON_DEVICE(int64_t) { return out.cols; }),
      DType::kUInt8,
      {},
      args.bags.weights};
  rows.bounds.Cover(out.cols, packed.data);
  rows.bounds.Cover(out.cols, out.data);
  if (const auto* given = static_cast<const float*>(rows.weights); given && ids.has_padding) {
    rows.weights = Tabulate<float>(device, ids.values.size, [=] TSO_ON_DEVICE(int64_t i) {
      return ids.IsPadding(i) ? 0 : given[i];
    });
  }
  void* const* sums = Tabulate<void*>(device, runs.count,
                                      [=] TSO_ON_DEVICE(int64_t b) { return out.Row<float>(b); });
  SumPacked(device, rows, args.bits,
            {sums, out.dtype, BagDivisors<float>(device, args.bags, runs)});
}

// `[ids, dim]`, in which the rows of padding are left as they are.
template <class P, class Device>
ConstMatrix UnpackedVectors(Device& device, const PackedBagsArgs& args) {
  const BagIds ids = args.bags.ids;
  const PoolLayout layout = args.layout;
  const ConstMatrix packed = args.packed;
  const uint32_t blocks_per_row = args.blocks_per_row;
  const Matrix vectors =
      MatrixOf(device.scratch().template Allocate<float>(ids.values.size * layout.dim),
               ids.values.size, layout.dim);
  device.ForEachCell(vectors.rows, layout.BlocksPerId(), [=] TSO_ON_DEVICE(int64_t i, int64_t b) {
    if (ids.IsPadding(i)) return;
    const uint32_t slot = layout.hash(ids.values[i], b);
    const uint8_t* row = packed.Row<uint8_t>(slot / blocks_per_row);
    const auto factors = P::FactorsOf(row, blocks_per_row * layout.block);
    const int64_t from = slot % blocks_per_row * layout.block, to = b * layout.block;
    for (int64_t col = 0; col < Min(layout.block, layout.dim - to); ++col) {
      vectors.Row<float>(i)[to + col] = factors.Value(P::Code(row, from + col));
    }
  });
  return vectors;
}

// Hashed pools and maxima are rare enough to do without kernels of their own.
template <class Device>
void PoolUnpacked(Device& device, const PackedBagsArgs& args, const Runs& runs) {
  ConstMatrix vectors;
  VisitPacking(args.bits,
               [&](auto packing) { vectors = UnpackedVectors<decltype(packing)>(device, args); });
  const BagIds ids = args.bags.ids;
  const int32_t* places = Tabulate<int32_t>(
      device, vectors.rows, [=] TSO_ON_DEVICE(int64_t i) { return ids.IsPadding(i) ? -1 : i; });
  PoolBagsArgs plain{args.bags, PlainLayout(vectors.rows, vectors.cols), vectors, args.out};
  plain.bags.ids = {{places, false, vectors.rows}, ids.has_padding, -1};
  if (args.bags.combiner != Combiner::kMax) {
    return SumBags(device, plain, {vectors}, runs, BagDivisors<float>(device, args.bags, runs));
  }
  plain.max_indices = device.scratch().template Allocate<int64_t>(args.out.size());
  MaxBags(device, plain, {vectors}, runs);
}

template <class Device>
void Run(Device& device, const PackedBagsArgs& args) {
  const Runs runs = LookupRuns(device, args.bags, args.layout.hash);
  const bool sums_rows =
      args.layout.hash.kind() == HashKind::kNone && args.bags.combiner != Combiner::kMax;
  device.ConfirmWhile([&] {
    if (args.out.size() == 0) return;
    sums_rows ? SumPackedBags(device, args, runs) : PoolUnpacked(device, args, runs);
  });
}

}  // namespace tso::engine
