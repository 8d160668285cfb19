// Finds the repeats in a few thousand keys, in short passes with no branch that is hard to predict.
#if defined(TSO_CPU_KEY_GROUPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TSO_CPU_KEY_GROUPS_INL_H_
#undef TSO_CPU_KEY_GROUPS_INL_H_
#else
#define TSO_CPU_KEY_GROUPS_INL_H_
#endif

#include "cc/core/views.h"
#include "hwy/highway.h"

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
    for (int64_t row = rows - 1; row >= 0; --row) first_in_slot_[slot_of_row_[row]] = row;
    int64_t count = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t first = first_in_slot_[slot_of_row_[row]];
      int64_t differs = keys[first] != keys[row];
      asm("" : "+r"(differs));  // Or the compiler would branch on it.
      const int64_t leader = first + differs * (row - first);
      groups.group_of_row[row] = leader;
      groups.first_row[count] = row;
      group_of_leader_[row] = count;
      count += leader == row;
    }
    for (int64_t row = 0; row < rows; ++row) {
      groups.group_of_row[row] = group_of_leader_[groups.group_of_row[row]];
    }
    return count;
  }

  uint16_t slot_of_row_[kMaxRows], group_of_leader_[kMaxRows], first_in_slot_[1 << kSlotBits];
};

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
