// The gradient of a pool that has fewer rows than hashes. Fixed slabs of the ids are each summed
// into a dense copy of the pool, and the copies are added in order. Tasks take a slab, or with many
// threads one range of a copy's rows.
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"
#include "cc/engine/steps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/pool_scatter.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/slots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// Sums start as -0, so a row that still holds it was never looked up. That spares a second random
// write for each hash. A sum may itself underflow to -0, so each is followed by adding +0.
template <class A>
constexpr A kUntouched = -A(0);

template <class A>
bool IsTouched(A sum) {
  return BitCast<typename Format<A>::Bits>(sum) != Format<A>::kSign;
}

template <class A>
HWY_INLINE void AddToRow(const A* terms, A* row, int64_t width) {
  ForEachVector<A>(width, [=](int64_t col, auto count) HWY_ATTR {
    const Vec<A> sum = LoadWide(row + col, count) + LoadWide(terms + col, count);
    StoreNarrow(sum + hn::Zero(Tag<A>()), row + col, count);
  });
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
    AddToRow(terms + first, sums + *slots * block, std::min(block, dim - first));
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
    for (int v = 0; v < tile.kVectors; ++v) StoreNarrow(totals[v], terms + tile.Col(v), tile.count);
  });
}

// Each slab of ids is summed into a pool of its own, and the pools are then added in order. Slabs
// let threads share the work, and keep the sums of a small pool short and so accurate.
template <class T>
struct Slabs {
  using A = Accum<T>;

  const IdGrads& grads;
  MergedIds merged;
  int64_t count, pool_size;
  A* pools;

  int64_t Begin(int64_t slab) const { return PartBegin(merged.ids.values.size, count, slab); }
  A* Pool(int64_t slab) const { return pools + slab * pool_size; }
};

template <class T>
void ScatterBySlab(Device& device, const Slabs<T>& slabs) {
  const PoolLayout layout = slabs.grads.layout;
  const auto buffers = device.AllocatePerWorker<uint32_t>(SlotWindow::BufferSize(layout));
  const auto terms = device.AllocatePerWorker<Accum<T>>(layout.dim);
  device.RunTasks(slabs.count, [&](int worker, int64_t slab) HWY_ATTR {
    Accum<T>* sums = slabs.Pool(slab);
    std::fill_n(sums, slabs.pool_size, kUntouched<Accum<T>>);
    ForEachId(SlotWindow(slabs.merged.ids, layout, buffers[worker]), slabs.Begin(slab),
              slabs.Begin(slab + 1), [&](int64_t id, const uint32_t* slots) HWY_ATTR {
                SumTerms<T>(slabs.grads, slabs.merged, id, terms[worker]);
                AddToBlocks(layout, slots, terms[worker], sums);
              });
  });
}

// The pool row and the terms of each hash, for the ids of a slab that one round takes.
template <class T>
class Parcel {
 public:
  using A = Accum<T>;

  Parcel(Device& device, const PoolLayout& layout, int64_t ids)
      : layout_(layout),
        blocks_(layout.BlocksPerId()),
        block_(Min(layout.block, layout.dim)),
        size_(ids * blocks_),
        slots_(device.scratch().Allocate<uint32_t>(size_)),
        terms_(device.scratch().Allocate<A>(size_ * block_)) {}

  // Fills `count` places from `place` on, with the ids in [begin, end) and then with nothing.
  HWY_NOINLINE void Fill(const Slabs<T>& slabs, int64_t begin, int64_t end, int64_t place,
                         int64_t count, uint32_t* buffer) const {
    const int64_t blocks = blocks_;
    uint32_t* last = slots_ + place * blocks;
    ForEachId(SlotWindow(slabs.merged.ids, layout_, buffer), begin, end,
              [&](int64_t id, const uint32_t* slots) HWY_ATTR {
                SumTerms<T>(slabs.grads, slabs.merged, id, terms_ + (last - slots_) * block_);
                for (int64_t j = 0; j < blocks; ++j) *last++ = slots[j * SlotWindow::kStride];
              });
    std::fill(last, slots_ + (place + count) * blocks, kNoSlot);
  }

  // Adds the terms that go to the rows in [begin, end).
  HWY_NOINLINE void AddRows(uint32_t begin, uint32_t end, A* sums) const {
    const hn::ScalableTag<uint32_t> d;
    uint32_t found[kScanned + kAhead];
    for (int64_t first = 0; first < size_; first += kScanned) {
      int64_t count = 0;
      for (int64_t i = first, last = Min(first + kScanned, size_); i < last; i += hn::Lanes(d)) {
        const auto is_inside =
            hn::Load(d, slots_ + i) - hn::Set(d, begin) < hn::Set(d, end - begin);
        count += hn::CompressStore(hn::Iota(d, i), is_inside, d, found + count);
      }
      if (count == 0) continue;
      std::fill_n(found + count, kAhead, found[count - 1]);
      AddHashes(found, count, sums);
    }
  }

 private:
  static constexpr int64_t kScanned = 4096, kAhead = 16;

  HWY_INLINE void AddHashes(const uint32_t* hashes, int64_t count, A* sums) const {
    const uint32_t* slots = slots_;
    const A* terms = terms_;
    const int64_t stride = layout_.block, block = block_, cut = blocks_ * block - layout_.dim;
    for (const uint32_t *hash = hashes, *end = hashes + count; hash < end; ++hash) {
      hwy::Prefetch(sums + slots[hash[kAhead]] * stride);
      A* row = sums + slots[*hash] * stride;
      if (block == 1) {
        *row = *row + terms[*hash] + A(0);
      } else {
        hwy::Prefetch(terms + hash[kAhead] * block);
        AddToRow(terms + *hash * block, row,
                 cut && (*hash + 1) % blocks_ == 0 ? block - cut : block);
      }
    }
  }

  PoolLayout layout_;
  int64_t blocks_, block_, size_;
  uint32_t* slots_;
  A* terms_;
};

// For many more workers than slabs. In each round they fill a parcel for each slab, and then each
// adds to one range of its rows. A row takes its terms in the order of the ids, so the bits are the
// same.
template <class T>
void ScatterByRange(Device& device, const Slabs<T>& slabs) {
  const PoolLayout layout = slabs.grads.layout;
  const int64_t parts = CeilDiv(device.workers(), slabs.count), rows = layout.hash.rows();
  const int64_t share = RoundUp(CeilDiv(1 << 14, layout.dim), kLanes<float>);
  std::vector<Parcel<T>> parcels;
  while (int64_t(parcels.size()) < slabs.count) parcels.emplace_back(device, layout, parts * share);
  const auto buffers = device.AllocatePerWorker<uint32_t>(SlotWindow::BufferSize(layout));

  device.ForEachRange(slabs.count * slabs.pool_size, 0.5, [&](int, int64_t begin, int64_t end) {
    std::fill(slabs.pools + begin, slabs.pools + end, kUntouched<Accum<T>>);
  });
  for (int64_t done = 0; done < slabs.Begin(1); done += parts * share) {
    device.RunTasks(slabs.count * parts, [&](int worker, int64_t task) HWY_ATTR {
      const int64_t slab = task / parts, place = task % parts * share;
      const int64_t begin = slabs.Begin(slab) + done + place;
      const int64_t end = Min(begin + share, slabs.Begin(slab + 1));
      parcels[slab].Fill(slabs, begin, end, place, share, buffers[worker]);
    });
    device.RunTasks(slabs.count * parts, [&](int, int64_t task) HWY_ATTR {
      const int64_t slab = task / parts, part = task % parts;
      parcels[slab].AddRows(PartBegin(rows, parts, part), PartBegin(rows, parts, part + 1),
                            slabs.Pool(slab));
    });
  }
}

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
  const int64_t threads =
      std::min<int64_t>(device.workers(), device.TasksFor(2.0 * num_ids * layout.dim));
  // Sharing a slab takes up to twice the work.
  (threads >= 4 * slabs ? ScatterByRange<T> : ScatterBySlab<T>)(device,
                                                                {grads, merged, slabs, size, sums});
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

DensePoolGrad SumIntoPool(Device& device, const IdGrads& grads) {
  return TSO_DISPATCH(SumIntoPool)(device, grads);
}

}  // namespace tso::cpu
#endif
