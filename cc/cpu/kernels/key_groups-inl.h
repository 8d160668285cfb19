// Finds the repeats in a few thousand keys, in short passes with no branch that is hard to predict.
#if defined(TSO_CPU_KEY_GROUPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_KEY_GROUPS_INL_H_
#undef TSO_CPU_KEY_GROUPS_INL_H_
#else
#define TSO_CPU_KEY_GROUPS_INL_H_
#endif

#include "cc/core/views.h"
#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

// Rows with equal keys, in groups that are numbered in the order of their first rows.
struct KeyGroups {
  uint16_t* group_of_row;
  uint16_t* first_row;  // Of each group.
  int64_t count = 0;
};

// A slot remembers only the first key that hashed to it, and each row of another is a group alone.
// That costs a little time and nothing else. The groups depend on the keys alone.
class KeyGrouper {
 public:
  static constexpr int64_t kMaxRows = 2048;

  void Group(Indices keys, int64_t first, int64_t rows, KeyGroups& groups) {
    groups.count = keys.wide ? Group(static_cast<const int64_t*>(keys.data) + first, rows, groups)
                             : Group(static_cast<const int32_t*>(keys.data) + first, rows, groups);
  }

 private:
  static constexpr int kSlotBits = 13;

  static HWY_INLINE uint16_t SlotOf(uint64_t key) {
    return uint32_t(key + (key >> 32)) * 0x9E3779B1 >> (32 - kSlotBits);
  }

  template <class Key>
  HWY_NOINLINE int64_t Group(const Key* keys, int64_t rows, KeyGroups groups) {
    for (int64_t row = 0; row < rows; ++row) slot_of_row_[row] = SlotOf(keys[row]);
#pragma GCC unroll 4
    for (int64_t row = rows - 1; row >= 0; --row) first_in_slot_[slot_of_row_[row]] = row;
    uint16_t* const leader_of_row = slot_of_row_;
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; ++row) {
      int64_t first = first_in_slot_[slot_of_row_[row]];
      asm("" : "+r"(first));  // Or the compiler would branch below.
      leader_of_row[row] = keys[first] == keys[row] ? first : row;
    }
    const int64_t count = ListLeaders(leader_of_row, rows, groups.first_row);
    for (int64_t group = 0; group < count; ++group) group_of_leader_[groups.first_row[group]] = group;
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; ++row) {
      groups.group_of_row[row] = group_of_leader_[leader_of_row[row]];
    }
    return count;
  }

  // The rows that lead themselves.
  static HWY_INLINE int64_t ListLeaders(const uint16_t* leader_of_row, int64_t rows,
                                        uint16_t* leaders) {
    const Tag<int32_t> d;
    const hn::Rebind<uint16_t, Tag<int32_t>> narrow;
    int64_t count = 0, row = 0;
    for (; row + kLanes<int32_t> <= rows; row += kLanes<int32_t>) {
      const auto own = hn::Iota(d, row);
      const auto leads = hn::PromoteTo(d, hn::LoadU(narrow, leader_of_row + row)) == own;
      hn::StoreU(hn::DemoteTo(narrow, hn::Compress(own, leads)), narrow, leaders + count);
      count += hn::CountTrue(d, leads);
    }
    for (; row < rows; ++row) {
      leaders[count] = row;
      count += leader_of_row[row] == row;
    }
    return count;
  }

  uint16_t slot_of_row_[kMaxRows], group_of_leader_[kMaxRows], first_in_slot_[1 << kSlotBits];
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
