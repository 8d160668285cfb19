// From ids to the lanes of their vectors: hashing a window of ids, and walking their blocks.
#if defined(TSO_CPU_SLOTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_SLOTS_INL_H_
#undef TSO_CPU_SLOTS_INL_H_
#else
#define TSO_CPU_SLOTS_INL_H_
#endif

#include "cc/core/hashed_bag.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// Hashes ids a window at a time, across the ends of bags, with an id to a lane. The slots of one
// block lie side by side, and go on for kPrefetchEntries ids past those that are handed out.
class SlotWindow {
 public:
  static constexpr int64_t kIds = 128;
  static constexpr int64_t kStride = kIds + kPrefetchEntries;

  // Ids that are no padding. Block j of the k-th is in pool row `slots[j * kStride + k]`.
  struct Ids {
    const uint32_t* slots;
    const uint32_t* positions;
    int64_t count;
  };

  static int64_t BufferSize(const PoolLayout& layout) { return layout.BlocksPerId() * kStride; }

  SlotWindow(const BagIds& ids, const PoolLayout& layout, uint32_t* buffer)
      : ids_(ids), hash_(layout.hash), blocks_(layout.BlocksPerId()), slots_(buffer) {}

  // Takes ids from `begin` on, as many below `end` as the window holds, and moves `begin` past
  // them.
  HWY_INLINE Ids Take(int64_t& begin, int64_t end) {
    if (begin == end) return {slots_, positions_, 0};
    if (begin < first_ || begin >= last_) Fill(begin);
    const int64_t from = kept_before_[begin - first_];
    begin = std::min(end, last_);
    return {slots_ + from, positions_ + from, kept_before_[begin - first_] - from};
  }

 private:
  HWY_NOINLINE void Fill(int64_t first) {
    const BagIds ids = ids_;
    first_ = first;
    last_ = std::min(first + kIds, ids.values.size);
    int64_t values[kStride] = {}, kept = 0;
    const int64_t end = std::min(first + kStride, ids.values.size);
    for (int64_t i = first; i < end; ++i) {
      kept_before_[i - first] = kept;
      positions_[kept] = i;
      values[kept] = ids.values[i];
      kept += !ids.IsPadding(i);
    }
    kept_before_[end - first] = kept;
    const int64_t count = std::min(RoundUp(kept + kPrefetchEntries, kLanes<float>), kStride);
    if (hash_.kind() == HashKind::kMix) return Mix(values, count);
    const SlotHash hash = hash_;
    for (int64_t j = 0; j < blocks_; ++j) {
      for (int64_t k = 0; k < count; ++k) slots_[j * kStride + k] = hash(values[k], j);
    }
  }

  // MixedId::Slot, for every block of a whole number of vectors of ids.
  HWY_INLINE void Mix(const int64_t* values, int64_t count) {
    const SlotHash hash = hash_;
    HWY_ALIGN uint32_t starts[kStride], strides[kStride], dithers[kStride];
    for (int64_t k = 0; k < count; ++k) {
      const MixedId id = hash.Mix(values[k]);
      starts[k] = id.start, strides[k] = id.stride, dithers[k] = id.dither;
    }
    const hn::ScalableTag<uint32_t> d;
    const hn::ScalableTag<uint64_t> wide;
    const auto rows = hn::Set(d, hash.rows());
    for (int64_t k = 0; k < count; k += hn::Lanes(d)) {
      const auto stride = hn::Load(d, strides + k);
      const auto dither = hn::BitCast(wide, hn::Load(d, dithers + k));
      const auto even_dither = dither & hn::Set(wide, UINT32_MAX);
      const auto odd_dither = hn::ShiftRight<32>(dither);
      auto input = hn::Load(d, starts + k);
      uint32_t* slots = slots_ + k;
      for (int64_t j = blocks_; j > 0; --j, input += stride, slots += kStride) {
        auto x = (input ^ hn::ShiftRight<16>(input)) * hn::Set(d, MixedId::kFirstMultiplier);
        x = (x ^ hn::ShiftRight<13>(x)) * hn::Set(d, MixedId::kSecondMultiplier);
        const auto even = hn::BitCast(d, hn::MulEven(x, rows) + even_dither);
        const auto odd = hn::BitCast(d, hn::MulOdd(x, rows) + odd_dither);
        hn::StoreU(hn::InterleaveOdd(d, even, odd), d, slots);
      }
    }
  }

  BagIds ids_;
  SlotHash hash_;
  int64_t blocks_;
  uint32_t* slots_;
  int64_t first_ = 0;
  int64_t last_ = 0;
  uint32_t positions_[kStride];
  uint32_t kept_before_[kStride + 1];
};

// Calls `visit(i, slots)` for each id in [begin, end) that is no padding.
template <class Visitor>
HWY_INLINE void ForEachId(SlotWindow window, int64_t begin, int64_t end, Visitor visit) {
  while (begin < end) {
    const SlotWindow::Ids ids = window.Take(begin, end);
    for (int64_t k = 0; k < ids.count; ++k) visit(ids.positions[k], ids.slots + k);
  }
}

// A piece is a tile of an id's columns. Given the address of the id's first slot, it has their
// values, and the slot that each lane comes from.
template <class T>
using SlotTag = hn::RebindToUnsigned<Tag<T>>;

// These two find one column of a pool's row.
template <class T>
struct WholeColumn {
  const T* top;
  int64_t block;

  HWY_INLINE const T* operator()(uint32_t slot) const { return top + slot * block; }
};

template <class T>
struct ShardedColumn {
  PoolRows pool;
  int64_t column;

  HWY_INLINE const T* operator()(uint32_t slot) const { return pool.Row<T>(slot) + column; }
};

template <class T, class Tile, class Column = WholeColumn<T>>
struct BlockPiece : Tile {
  Column column;
  int64_t slot_offset;

  HWY_INLINE void Prefetch(const uint32_t* slots) const {
    PrefetchTile(Start(slots + kPrefetchEntries), Tile::kVectors * kLanes<T>);
  }
  HWY_INLINE Vec<T> Values(const uint32_t* slots, int vector = 0) const {
    return LoadWide(Start(slots) + vector * kLanes<T>, this->count);
  }
  HWY_INLINE auto Slots(const uint32_t* slots) const {
    return hn::Set(SlotTag<T>(), slots[slot_offset]);
  }
  HWY_INLINE const T* Start(const uint32_t* slots) const { return column(slots[slot_offset]); }
};

// With blocks of one element, every lane has a slot of its own. Single loads keep more misses in
// flight than gather instructions do on many CPUs, and they serve half types too.
template <class T>
struct GatheredPiece : Tile<T, 1> {
  const T* pool;

  HWY_INLINE void Prefetch(const uint32_t*) const {}
  HWY_INLINE Vec<T> Values(const uint32_t* slots, int = 0) const {
    T lanes[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = pool[Slot(slots, lane)];
    return LoadWide(lanes, AllLanes{});
  }
  HWY_INLINE auto Slots(const uint32_t* slots) const {
    hn::TFromD<SlotTag<T>> lanes[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = Slot(slots, lane);
    return hn::LoadU(SlotTag<T>(), lanes);
  }
  HWY_INLINE uint32_t Slot(const uint32_t* slots, int lane) const {
    return slots[(this->first + lane) * SlotWindow::kStride];
  }
};

// Shards get two sizes of tile, which keeps the code for this rarer case short.
template <int kVectors, class T, class Visitor>
HWY_INLINE void ForEachShardPiece(const PoolLayout& layout, const PoolRows& pool, Visitor visit) {
  for (int64_t first = 0, offset = 0; first < layout.dim;
       first += layout.block, offset += SlotWindow::kStride) {
    const int64_t width = std::min(layout.block, layout.dim - first);
    int64_t col = 0;
    if constexpr (kVectors > 1) {
      for (; col + kVectors * kLanes<T> <= width; col += kVectors * kLanes<T>) {
        visit(
            BlockPiece<T, Tile<T, kVectors>, ShardedColumn<T>>{{first + col}, {pool, col}, offset});
      }
    }
    for (; col < width; col += kLanes<T>) {
      visit(BlockPiece<T, Tile<T, 1, int64_t>, ShardedColumn<T>>{
          {first + col, width - col}, {pool, col}, offset});
    }
  }
}

template <int kMaxVectors, class T, class Visitor>
HWY_INLINE void ForEachPiece(const PoolLayout& layout, const PoolRows& rows, Visitor visit) {
  if (HWY_UNLIKELY(rows.shards))
    return ForEachShardPiece<Min(kMaxVectors, 4), T>(layout, rows, visit);
  const T* pool = rows.whole.Row<T>(0);
  const int64_t dim = layout.dim, block = layout.block;
  int64_t first = 0;
  for (; block == 1 && first + kLanes<T> <= dim; first += kLanes<T>) {
    visit(GatheredPiece<T>{{first}, pool});
  }
  for (int64_t number = first; first < dim; ++number, first += block) {
    ForEachTile<T, kMaxVectors>(std::min(block, dim - first), [&](auto tile) HWY_ATTR {
      const T* pool_column = pool + tile.first;
      tile.first += first;
      visit(
          BlockPiece<T, decltype(tile)>{tile, {pool_column, block}, number * SlotWindow::kStride});
    });
  }
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
