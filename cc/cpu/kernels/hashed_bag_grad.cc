// The hashed bag's gradients. That of the pool is left to the engine or to pool_scatter.cc. That of
// the weights is a dot product for each id, which hashes as it goes, and threads share ranges of
// the ids.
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

}  // namespace

void DotIds(Device& device, const BagDotsArgs& args, const PoolRows& pool, const uint32_t* bag_of) {
  VisitFloat(args.pool.dtype,
             [&](auto element) { DotIdsOf<decltype(element)>(device, args, pool, bag_of); });
}

void HashIds(Device& device, BagIds ids, PoolLayout layout, int64_t first, int64_t count,
             uint32_t* all_slots) {
  const int64_t blocks = layout.BlocksPerId();
  const auto buffers = device.AllocatePerWorker<uint32_t>(SlotWindow::BufferSize(layout));
  device.ForEachRange(count, 8 + 2 * blocks, [&](int worker, int64_t begin, int64_t end) HWY_ATTR {
    std::fill(all_slots + begin * blocks, all_slots + end * blocks, layout.hash.rows());
    ForEachId(SlotWindow(ids, layout, buffers[worker]), first + begin, first + end,
              [=](int64_t i, const uint32_t* slots) HWY_ATTR {
                uint32_t* own = all_slots + (i - first) * blocks;
                for (int64_t j = 0; j < blocks; ++j) own[j] = slots[j * SlotWindow::kStride];
              });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void DotIds(Device& device, const BagDotsArgs& args, const PoolRows& pool, const uint32_t* bag_of) {
  TSO_DISPATCH(DotIds)(device, args, pool, bag_of);
}

// In place of the engine's, which mixes an id again for each of its blocks.
Indices BlockSlots(Device& device, BagIds ids, PoolLayout layout, int64_t first, int64_t count) {
  if (layout.hash.kind() != HashKind::kMix)
    return engine::BlockSlots(device, ids, layout, first, count);
  const int64_t size = count * layout.BlocksPerId();
  uint32_t* slots = device.scratch().Allocate<uint32_t>(size);
  TSO_DISPATCH(HashIds)(device, ids, layout, first, count, slots);
  return IndicesOf(slots, size);
}

// In pool_scatter.cc.
DensePoolGrad SumIntoPool(Device& device, const IdGrads& grads);

const Implement<PoolGradArgs> kPoolGrad(engine::Run);
const Implement<MaxPoolGradArgs> kMaxPoolGrad(engine::Run);
const Implement<BagDotsArgs> kBagDots(engine::Run);

}  // namespace tso::cpu
#endif
