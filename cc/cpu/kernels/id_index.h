// The index of a dynamic table's map, which finds an id's row by linear probing. No content of the
// map's arrays can lead out of bounds or into an endless loop.
#pragma once

#include "cc/core/id_map.h"

namespace tso::cpu {

inline constexpr int64_t kNoRow = -1;

class IdIndex {
 public:
  explicit IdIndex(const IdMap& map)
      : rows_(map.rows),
        size_(map.slots()),
        owners_(map.owners),
        slots_(map.index),
        hash_(map.SlotOfId()) {}

  uint32_t HomeOf(int64_t id) const { return hash_(id, 0); }

  // GCC drops the call of a function that only prefetches, unless it must inline it.
  [[gnu::always_inline]] void PrefetchSlot(int64_t slot) const {
    __builtin_prefetch(slots_ + slot);
  }

  // Those that a search from this slot most likely reads.
  [[gnu::always_inline]] void PrefetchOwners(int64_t slot) const {
    __builtin_prefetch(owners_ + Min<int64_t>(RowIn(slot), rows_));
    __builtin_prefetch(owners_ + Min<int64_t>(RowIn(After(slot)), rows_));
  }

  int64_t Find(int64_t id, int64_t home) const {
    for (int64_t left = size_, slot = home; left > 0; --left, slot = After(slot)) {
      const uint32_t row = RowIn(slot);
      if (row >= rows_) break;
      if (owners_[row].id == id) return row;
    }
    return kNoRow;
  }

  // The row has its id already.
  void Add(int64_t row) const {
    for (int64_t left = size_, slot = HomeOf(owners_[row].id); left > 0; --left) {
      if (RowIn(slot) >= rows_) return void(slots_[slot] = row + 1);
      slot = After(slot);
    }
  }

  // The row still has its id. Later entries move up into the hole, so the index does not age.
  void Remove(int64_t row) const {
    int64_t left = size_, hole = HomeOf(owners_[row].id);
    for (; RowIn(hole) != row; hole = After(hole)) {
      if (--left == 0 || RowIn(hole) >= rows_) return;
    }
    for (int64_t slot = After(hole); --left > 0 && RowIn(slot) < rows_; slot = After(slot)) {
      if (Distance(HomeOf(owners_[RowIn(slot)].id), slot) < Distance(hole, slot)) continue;
      slots_[hole] = slots_[slot];
      hole = slot;
    }
    slots_[hole] = 0;
  }

 private:
  // For an empty slot it is past the last row.
  uint32_t RowIn(int64_t slot) const { return slots_[slot] - 1; }
  int64_t After(int64_t slot) const { return slot + 1 == size_ ? 0 : slot + 1; }
  int64_t Distance(int64_t from, int64_t to) const { return to - from + (to < from ? size_ : 0); }

  int64_t rows_, size_;
  const Owner* owners_;
  uint32_t* slots_;
  SlotHash hash_;
};

}  // namespace tso::cpu
