// From ids to the lanes of their vectors: hashing a window of ids, and walking their blocks.
#if defined(TSO_CPU_SLOTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_SLOTS_INL_H_
#undef TSO_CPU_SLOTS_INL_H_
#else
#define TSO_CPU_SLOTS_INL_H_
#endif

#include "cc/cpu/device.h"
#include "cc/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// MixedId::Slot for every block of an id. It writes whole vectors, so `slots` needs room past them.
HWY_INLINE void MixSlots(MixedId id, uint32_t rows, int64_t blocks, uint32_t* slots) {
  const hn::ScalableTag<uint32_t> d;
  const hn::ScalableTag<uint64_t> wide;
  const auto dither = hn::Set(wide, id.dither);
  auto input = hn::Set(d, id.start) + hn::Iota(d, 0) * hn::Set(d, id.stride);
  for (int64_t j = 0; j < blocks; j += hn::Lanes(d)) {
    auto x = (input ^ hn::ShiftRight<16>(input)) * hn::Set(d, MixedId::kFirstMultiplier);
    x = (x ^ hn::ShiftRight<13>(x)) * hn::Set(d, MixedId::kSecondMultiplier);
    const auto even = hn::BitCast(d, hn::MulEven(x, hn::Set(d, rows)) + dither);
    const auto odd = hn::BitCast(d, hn::MulOdd(x, hn::Set(d, rows)) + dither);
    hn::StoreU(hn::InterleaveOdd(d, even, odd), d, slots + j);
    input += hn::Set(d, id.stride * hn::Lanes(d));
  }
}

// Ids that are hashed and are no padding. The slots of the k-th start at `slots + k * stride`.
struct HashedIds {
  const uint32_t* slots;
  const uint32_t* positions;
  int64_t stride;
  int64_t count;
};

// Hashes ids a window at a time, across the ends of bags, and prefetches the blocks they name.
template <class T>
class SlotWindow {
 public:
  static int64_t BufferSize(const PoolLayout& layout) {
    return Capacity(layout) * layout.BlocksPerId() + kLanes<float>;
  }

  SlotWindow(const BagIds& ids, const PoolLayout& layout, const T* pool, uint32_t* buffer)
      : ids_(ids), layout_(layout), blocks_(layout.BlocksPerId()), pool_(pool), slots_(buffer) {}

  // Takes ids from `begin` on, as many below `end` as the window holds, and moves `begin` past
  // them.
  HWY_INLINE HashedIds Take(int64_t& begin, int64_t end) {
    if (begin == end) return {slots_, positions_, blocks_, 0};
    if (begin < first_ || begin >= last_) Fill(begin);
    const int64_t from = kept_before_[begin - first_];
    begin = std::min(end, last_);
    return {slots_ + from * blocks_, positions_ + from, blocks_,
            kept_before_[begin - first_] - from};
  }

 private:
  static constexpr int64_t kMaxIds = 64;
  static constexpr int64_t kMaxPrefetchColumns = 128;  // The hardware follows a longer row itself.

  // The blocks of a window should still be in the first-level cache when they are read.
  static int64_t Capacity(const PoolLayout& layout) {
    return std::clamp<int64_t>(4096 / std::max<int64_t>(layout.dim, 1), 4, kMaxIds);
  }

  HWY_NOINLINE void Fill(int64_t first) {
    first_ = first;
    last_ = std::min(first + Capacity(layout_), ids_.values.size);
    const PoolLayout layout = layout_;
    int64_t kept = 0;
    for (int64_t i = first_; i < last_; ++i) {
      kept_before_[i - first_] = kept;
      if (ids_.IsPadding(i)) continue;
      uint32_t* slots = slots_ + kept * blocks_;
      if (layout.hash.kind() == HashKind::kMix) {
        MixSlots(layout.hash.Mix(ids_.values[i]), layout.hash.rows(), blocks_, slots);
      } else {
        for (int64_t j = 0; j < blocks_; ++j) slots[j] = layout.hash(ids_.values[i], j);
      }
      positions_[kept++] = i;
    }
    kept_before_[last_ - first_] = kept;
    if (layout.block < 4) return;  // A prefetch would cost as much as the read.
    const int64_t width = std::min({layout.block, layout.dim, kMaxPrefetchColumns});
    for (int64_t s = 0; s < kept * blocks_; ++s)
      PrefetchTile(pool_ + slots_[s] * layout.block, width);
  }

  BagIds ids_;
  PoolLayout layout_;
  int64_t blocks_;
  const T* pool_;
  uint32_t* slots_;
  int64_t first_ = 0;
  int64_t last_ = 0;
  uint32_t positions_[kMaxIds];
  uint32_t kept_before_[kMaxIds + 1];
};

// A piece is up to one vector of an id's columns. Given the id's slots, it has their values, and
// the slot that each lane comes from.
template <class T>
using SlotTag = hn::RebindToUnsigned<Tag<T>>;

template <class T>
struct BlockPiece {
  int64_t col, count;
  const T* pool_column;
  int64_t block, number;

  HWY_INLINE Vec<T> Values(const uint32_t* slots) const {
    return LoadWide(pool_column + slots[number] * block, count);
  }
  HWY_INLINE auto Slots(const uint32_t* slots) const {
    return hn::Set(SlotTag<T>(), slots[number]);
  }
};

// With blocks of one element, every lane has a slot of its own.
template <class T>
struct GatheredPiece {
  int64_t col, count;
  const T* pool;

  HWY_INLINE Vec<T> Values(const uint32_t* slots) const {
    return hn::GatherIndex(Tag<T>(), pool, hn::BitCast(hn::RebindToSigned<Tag<T>>(), Slots(slots)));
  }
  HWY_INLINE auto Slots(const uint32_t* slots) const {
    const auto words = hn::LoadN(hn::Rebind<uint32_t, Tag<T>>(), slots + col, count);
    if constexpr (sizeof(T) == sizeof(uint32_t)) {
      return words;
    } else {
      return hn::PromoteTo(SlotTag<T>(), words);
    }
  }
};

template <class T, class Visitor>
HWY_INLINE void ForEachPiece(const PoolLayout& layout, const T* pool, Visitor visit) {
  const int64_t dim = layout.dim, block = layout.block;
  if constexpr (!kIsHalf<T>) {
    if (block == 1 && layout.hash.rows() <= INT32_MAX) {  // Gathers take signed indices.
      for (int64_t col = 0; col < dim; col += kLanes<T>) {
        visit(GatheredPiece<T>{col, std::min(dim - col, kLanes<T>), pool});
      }
      return;
    }
  }
  for (int64_t number = 0, first = 0; first < dim; ++number, first += block) {
    const int64_t width = std::min(block, dim - first);
    for (int64_t c = 0; c < width; c += kLanes<T>) {
      visit(BlockPiece<T>{first + c, std::min(width - c, kLanes<T>), pool + c, block, number});
    }
  }
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
