// The parts of the hashed bag's gradients that hash as they go.
#include "cc/cpu/device.h"
#include "cc/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/hashed_bag_grad.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/slots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// Calls `visit(i, slots)` for each id in [begin, end) that is no padding.
template <class T, class Visitor>
HWY_INLINE void ForEachId(SlotWindow<T> window, int64_t begin, int64_t end, Visitor visit) {
  while (begin < end) {
    const HashedIds ids = window.Take(begin, end);
    for (int64_t k = 0; k < ids.count; ++k) visit(ids.positions[k], ids.slots + k * ids.stride);
  }
}

template <class T>
void DotIdsOf(Device& device, const BagDotsArgs& args, const uint32_t* bag_of) {
  const PoolLayout& layout = args.layout;
  const T* pool = args.pool.Row<T>(0);
  auto* dots = static_cast<Accum<T>*>(args.dots);
  const auto buffers = device.AllocatePerWorker<uint32_t>(SlotWindow<T>::BufferSize(layout));
  const auto dot_range = [&](int worker, int64_t begin, int64_t end) HWY_ATTR {
    const Tag<T> d;
    std::fill(dots + begin, dots + end, 0);
    ForEachId(SlotWindow<T>(args.bags.ids, layout, pool, buffers[worker]), begin, end,
              [&](int64_t i, const uint32_t* slots) HWY_ATTR {
                const T* grad = args.grad.Row<T>(bag_of[i]);
                Vec<T> sum = hn::Zero(d);
                ForEachPiece(layout, pool, [&](const auto piece) HWY_ATTR {
                  const auto values =
                      hn::IfThenElseZero(hn::FirstN(d, piece.count), piece.Values(slots));
                  sum = hn::MulAdd(values, LoadWide(grad + piece.col, piece.count), sum);
                });
                dots[i] = hn::ReduceSum(d, sum);
              });
  };
  device.ForEachRange(args.bags.ids.values.size, 16 + layout.dim, dot_range);
}

template <class T>
HWY_INLINE void AddToBlocks(const PoolLayout& layout, const uint32_t* slots, const T* grad,
                            Accum<T> scale, Accum<T>* sums, uint8_t* touched) {
  const int64_t dim = layout.dim, block = layout.block;
  if (block == 1) {  // The loops below would spend most of their time starting up.
    for (int64_t col = 0; col < dim; ++col) {
      sums[slots[col]] += scale * Widen(grad[col]);
      touched[slots[col]] = 1;
    }
    return;
  }
  for (int64_t first = 0; first < dim; first += block, ++slots) {
    touched[*slots] = 1;
    Accum<T>* row = sums + *slots * block;
    const int64_t width = std::min(block, dim - first);
    int64_t c = 0;
    for (; c + kLanes<T> <= width; c += kLanes<T>) {
      const Vec<T> share = hn::Set(Tag<T>(), scale) * LoadWide(grad + first + c, AllLanes{});
      hn::StoreU(hn::LoadU(Tag<T>(), row + c) + share, Tag<T>(), row + c);
    }
    for (; c < width; ++c) row[c] += scale * Widen(grad[first + c]);
  }
}

// Each slab of ids is summed into a pool of its own, and the pools are then added in order.
template <class T>
DensePoolGrad SumIntoPoolOf(Device& device, const IdGrads& grads) {
  using A = Accum<T>;
  constexpr int64_t kMaxSlabs = 8, kMinHashesPerSlab = 1 << 15;
  const PoolLayout layout = grads.layout;
  const int64_t num_ids = grads.ids.values.size, rows = layout.hash.rows();
  const int64_t size = rows * layout.block;
  int64_t slabs = 1;
  while (slabs < kMaxSlabs &&
         num_ids * layout.BlocksPerId() / slabs >= 2 * std::max(2 * rows, kMinHashesPerSlab)) {
    slabs *= 2;
  }

  A* sums = device.scratch().Allocate<A>(slabs * size);
  uint8_t* touched = device.scratch().Allocate<uint8_t>(slabs * rows);
  const auto buffers = device.AllocatePerWorker<uint32_t>(SlotWindow<A>::BufferSize(layout));
  device.RunTasks(slabs, [&](int worker, int64_t slab) HWY_ATTR {
    A* own_sums = sums + slab * size;
    uint8_t* own_touched = touched + slab * rows;
    std::fill_n(own_sums, size, 0);
    std::fill_n(own_touched, rows, 0);
    const A* scales = static_cast<const A*>(grads.scales);
    ForEachId(SlotWindow<A>(grads.ids, layout, own_sums, buffers[worker]),
              PartBegin(num_ids, slabs, slab), PartBegin(num_ids, slabs, slab + 1),
              [&](int64_t i, const uint32_t* slots) HWY_ATTR {
                AddToBlocks(layout, slots, grads.grad.Row<T>(grads.bag_of[i]),
                            scales ? scales[i] : A(1), own_sums, own_touched);
              });
  });
  device.ForEachRange(rows, slabs * layout.block, [&](int, int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t slab = 1; slab < slabs; ++slab) {
      A* first = sums + begin * layout.block;
      AddRow(first + slab * size, first, (end - begin) * layout.block);
      std::transform(touched + begin, touched + end, touched + slab * rows + begin, touched + begin,
                     std::bit_or<uint8_t>());
    }
  });
  return {sums, touched};
}

}  // namespace

void DotIds(Device& device, const BagDotsArgs& args, const uint32_t* bag_of) {
  VisitFloat(args.pool.dtype,
             [&](auto element) { DotIdsOf<decltype(element)>(device, args, bag_of); });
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

void Device::DotIds(const BagDotsArgs& args, const uint32_t* bag_of) {
  TSO_DISPATCH(DotIds)(*this, args, bag_of);
}

DensePoolGrad Device::SumIntoPool(const IdGrads& grads) {
  return TSO_DISPATCH(SumIntoPool)(*this, grads);
}

}  // namespace tso::cpu
#endif
