// Groups keys on the calling thread, in short passes with no branch that is hard to predict. A slot
// remembers only the first key that hashed to it, and each row of another is a group alone.
#include "cc/cpu/kernels/key_groups.h"

#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/key_groups.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSlotBits = 13;

// A row's leader is the first row of its group.
template <class Key>
HWY_NOINLINE void FindLeaders(const Key* keys, int64_t rows, uint16_t* leader_of_row) {
  uint16_t slot_of_row[KeyGroups::kMaxRows], first_in_slot[1 << kSlotBits];
  for (int64_t row = 0; row < rows; ++row) {
    const uint64_t key = keys[row];
    slot_of_row[row] = uint32_t(key + (key >> 32)) * 0x9E3779B1 >> (32 - kSlotBits);
  }
#pragma GCC unroll 4
  for (int64_t row = rows - 1; row >= 0; --row) first_in_slot[slot_of_row[row]] = row;
#pragma GCC unroll 4
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first = first_in_slot[slot_of_row[row]];
    int64_t if_same = -int64_t{keys[first] == keys[row]};
    asm("" : "+r"(if_same));  // Or the compiler would branch on it.
    leader_of_row[row] = row + ((first - row) & if_same);
  }
}

// Returns how many there are.
int64_t ListLeaders(const uint16_t* leader_of_row, int64_t rows, uint16_t* leaders) {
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

}  // namespace

void GroupKeys(Indices keys, int64_t first, int64_t rows, KeyGroups& groups) {
  uint16_t leader_of_row[KeyGroups::kMaxRows], group_of_leader[KeyGroups::kMaxRows];
  keys.wide ? FindLeaders(static_cast<const int64_t*>(keys.data) + first, rows, leader_of_row)
            : FindLeaders(static_cast<const int32_t*>(keys.data) + first, rows, leader_of_row);
  groups.count = ListLeaders(leader_of_row, rows, groups.first_row);
  for (int64_t group = 0; group < groups.count; ++group) {
    group_of_leader[groups.first_row[group]] = group;
  }
#pragma GCC unroll 4
  for (int64_t row = 0; row < rows; ++row) {
    groups.group_of_row[row] = group_of_leader[leader_of_row[row]];
  }
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void GroupKeys(Indices keys, int64_t first, int64_t rows, KeyGroups& groups) {
  TSO_DISPATCH(GroupKeys)(keys, first, rows, groups);
}

}  // namespace tso::cpu
#endif
