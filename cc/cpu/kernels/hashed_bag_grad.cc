// The parts of the hashed bag's gradients that hash as they go.
#include "cc/engine/hashed_bag_grad.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/hashed_bag_grad.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/slots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// Calls `visit(i, slots)` for each id in [begin, end) that is no padding.
template <class Visitor>
HWY_INLINE void ForEachId(SlotWindow window, int64_t begin, int64_t end, Visitor visit) {
  while (begin < end) {
    const SlotWindow::Ids ids = window.Take(begin, end);
    for (int64_t k = 0; k < ids.count; ++k) visit(ids.positions[k], ids.slots + k);
  }
}

template <class T>
void DotIdsOf(Device& device, const BagDotsArgs& args, const PoolRows& pool,
              const uint32_t* bag_of) {
  const PoolLayout& layout = args.layout;
  auto* dots = static_cast<Accum<T>*>(args.dots);
  const auto buffers = device.AllocatePerWorker<uint32_t>(SlotWindow::BufferSize(layout));
  const auto dot_range = [&](int worker, int64_t begin, int64_t end) HWY_ATTR {
    const Tag<T> d;
    std::fill(dots + begin, dots + end, 0);
    ForEachId(SlotWindow(args.bags.ids, layout, buffers[worker]), begin, end,
              [&](int64_t i, const uint32_t* slots) HWY_ATTR {
                const T* grad = args.grad.Row<T>(bag_of[i]);
                Vec<T> sum = hn::Zero(d);
                ForEachPiece<1, T>(layout, pool, [&](const auto piece) HWY_ATTR {
                  piece.Prefetch(slots);
                  sum = hn::MulAdd(piece.Values(slots), LoadWide(grad + piece.first, piece.count),
                                   sum);
                });
                dots[i] = hn::ReduceSum(d, sum);
              });
  };
  device.ForEachRange(args.bags.ids.values.size, 16 + layout.dim, dot_range);
}

// Sums start as -0, so a row that still holds it was never looked up. That spares a second random
// write for each hash. A sum may itself underflow to -0, so each is followed by adding +0.
template <class A>
constexpr A kUntouched = -A(0);

template <class A>
bool IsTouched(A sum) {
  return BitCast<typename Format<A>::Bits>(sum) != Format<A>::kSign;
}

template <class A>
HWY_INLINE void AddToBlocks(const PoolLayout& layout, const uint32_t* slots, const A* terms,
                            A* sums) {
  const int64_t dim = layout.dim, block = layout.block;
  if (block == 1) {  // The loops below would spend most of their time starting up.
    for (int64_t col = 0; col < dim; ++col) {
      A& sum = sums[slots[col * SlotWindow::kStride]];
      sum = sum + terms[col] + A(0);
    }
    return;
  }
  for (int64_t first = 0; first < dim; first += block, slots += SlotWindow::kStride) {
    hwy::Prefetch(sums + slots[kPrefetchEntries] * block);
    A* row = sums + *slots * block;
    ForEachVector<A>(std::min(block, dim - first), [=](int64_t col, auto count) HWY_ATTR {
      const Vec<A> sum = LoadWide(row + col, count) + LoadWide(terms + first + col, count);
      StoreNarrow(sum + hn::Zero(Tag<A>()), row + col, count);
    });
  }
}

// Ids, and for each the positions in the bags whose gradients it takes.
struct MergedIds {
  BagIds ids;
  const uint32_t* starts;  // Into `order`. Without them, each id takes its own position's.
  const uint32_t* order;
};

// Brings most repeats of an id together, so that they are scattered as one. Ids whose keys collide
// stay interleaved, which costs only time. A frequent id is cut into runs, as one long sum drifts.
MergedIds MergeRepeats(Device& device, BagIds ids) {
  constexpr uint32_t kNumKeys = (1 << 22) - 1, kLongestRun = 64;
  const Indices values = ids.values;
  const uint32_t* keys = engine::Tabulate<uint32_t>(
      device, values.size, [=](int64_t i) { return Scramble(values[i]) & kNumKeys; });
  const uint32_t* order = device.Sort(IndicesOf(keys, values.size), kNumKeys).order;
  const Selection edges = device.Select(values.size + 1, [=](int64_t e) {
    return e % kLongestRun == 0 || e == values.size || values[order[e]] != values[order[e - 1]];
  });
  const int64_t count = *edges.count - 1;
  ids.values = {
      engine::Tabulate<int64_t>(device, count,
                                [=](int64_t run) { return values[order[edges.positions[run]]]; }),
      /*wide=*/true, count};
  return {ids, edges.positions, order};
}

template <class T>
HWY_INLINE void SumTerms(const IdGrads& grads, const MergedIds& merged, uint32_t id,
                         Accum<T>* terms) {
  const Tag<T> d;
  const auto* scales = static_cast<const Accum<T>*>(grads.scales);
  const uint32_t* begin = merged.starts ? merged.order + merged.starts[id] : &id;
  const uint32_t* end = merged.starts ? merged.order + merged.starts[id + 1] : &id + 1;
  ForEachTile<T, 4>(grads.layout.dim, [&](auto tile) HWY_ATTR {
    Vec<T> totals[decltype(tile)::kVectors];
    for (Vec<T>& total : totals) total = hn::Zero(d);
    for (const uint32_t* i = begin; i < end; ++i) {
      const T* grad = grads.grad.Row<T>(grads.bag_of[*i]);
      const Vec<T> scale = hn::Set(d, scales ? scales[*i] : 1);
      for (int v = 0; v < tile.kVectors; ++v) {
        totals[v] += scale * LoadWide(grad + tile.Col(v), tile.count);
      }
    }
    for (int v = 0; v < tile.kVectors; ++v) hn::Store(totals[v], d, terms + tile.Col(v));
  });
}

// Each slab of ids is summed into a pool of its own, and the pools are then added in order. Slabs
// let threads share the work, and keep the sums of a small pool short and so accurate.
template <class T>
DensePoolGrad SumIntoPoolOf(Device& device, const IdGrads& grads) {
  using A = Accum<T>;
  constexpr int64_t kMaxSlabs = 16, kMinHashesPerSlab = 1 << 10, kHashesWorthASort = 16;
  const PoolLayout layout = grads.layout;
  const MergedIds merged = layout.BlocksPerId() >= kHashesWorthASort
                               ? MergeRepeats(device, grads.ids)
                               : MergedIds{grads.ids, nullptr, nullptr};
  const int64_t num_ids = merged.ids.values.size, rows = layout.hash.rows();
  const int64_t size = rows * layout.block;
  int64_t slabs = 1;
  while (slabs < kMaxSlabs &&
         num_ids * layout.BlocksPerId() / slabs >= 2 * std::max(2 * rows, kMinHashesPerSlab)) {
    slabs *= 2;
  }

  A* sums = device.scratch().Allocate<A>(slabs * size);
  const auto buffers = device.AllocatePerWorker<uint32_t>(SlotWindow::BufferSize(layout));
  const auto terms = device.AllocatePerWorker<A>(layout.dim);
  device.RunTasks(slabs, [&](int worker, int64_t slab) HWY_ATTR {
    A* own_sums = sums + slab * size;
    std::fill_n(own_sums, size, kUntouched<A>);
    ForEachId(SlotWindow(merged.ids, layout, buffers[worker]), PartBegin(num_ids, slabs, slab),
              PartBegin(num_ids, slabs, slab + 1), [&](int64_t id, const uint32_t* slots) HWY_ATTR {
                SumTerms<T>(grads, merged, id, terms[worker]);
                AddToBlocks(layout, slots, terms[worker], own_sums);
              });
  });
  uint8_t* touched = device.scratch().Allocate<uint8_t>(rows);
  device.ForEachRange(rows, slabs * layout.block, [&](int, int64_t begin, int64_t end) HWY_ATTR {
    const int64_t block = layout.block;
    for (int64_t row = begin; row < end; ++row) touched[row] = IsTouched(sums[row * block]);
    for (const A* other = sums + size; other < sums + slabs * size; other += size) {
      for (int64_t row = begin; row < end; ++row) touched[row] |= IsTouched(other[row * block]);
      AddRow(other + begin * block, sums + begin * block, (end - begin) * block);
    }
  });
  return {sums, touched};
}

}  // namespace

void DotIds(Device& device, const BagDotsArgs& args, const PoolRows& pool, const uint32_t* bag_of) {
  VisitFloat(args.pool.dtype,
             [&](auto element) { DotIdsOf<decltype(element)>(device, args, pool, bag_of); });
}

DensePoolGrad SumIntoPool(Device& device, const IdGrads& grads) {
  DensePoolGrad result{};
  VisitFloat(grads.grad.dtype,
             [&](auto element) { result = SumIntoPoolOf<decltype(element)>(device, grads); });
  return result;
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void DotIds(Device& device, const BagDotsArgs& args, const PoolRows& pool, const uint32_t* bag_of) {
  TSO_DISPATCH(DotIds)(device, args, pool, bag_of);
}

DensePoolGrad SumIntoPool(Device& device, const IdGrads& grads) {
  return TSO_DISPATCH(SumIntoPool)(device, grads);
}

const Implement<PoolGradArgs> kPoolGrad(engine::Run);
const Implement<MaxPoolGradArgs> kMaxPoolGrad(engine::Run);
const Implement<BagDotsArgs> kBagDots(engine::Run);

}  // namespace tso::cpu
#endif
