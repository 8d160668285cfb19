// Shortcuts that give the results of the general code, faster. Each can be turned off, to test that
// it agrees and to measure what it gains. Python reads the names, and has some of the paths itself.
#pragma once

#include <atomic>
#include <cstdint>

namespace tso {

enum class FastPath { kOnePassLookup, kHeadGroups, kHugePages, kStepByTable };

// In the order above, and then those of Python.
inline constexpr char kFastPathNames[] =
    "one_pass_lookup head_groups huge_pages step_by_table fused_step fused_gcn dense_kernel "
    "distinct_products fed_step serial_step gin_network fused_export";

inline std::atomic<uint32_t> fast_paths_off{0};  // A bit for each.

inline bool IsOn(FastPath path) {
  return !(fast_paths_off.load(std::memory_order_relaxed) >> static_cast<int>(path) & 1);
}

}  // namespace tso
