// The hashes that place an id's blocks in the pool. Saved weights depend on every bit of this
// file's arithmetic: it never changes. docs/hashed_embedding_bag.md states both hashes.
#pragma once

#include "cc/core/platform.h"

namespace tso {

// With kNone the pool is a plain table, and an id is its row.
enum class HashKind { kMix, kLinear, kNone };

// SplitMix64's output function.
TSO_HOST_DEVICE constexpr uint64_t Scramble(uint64_t z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

// The 64-bit work of "mix" is done once per id. What is left for each block fits 32-bit lanes.
struct MixedId {
  static constexpr uint32_t kFirstMultiplier = 0x85EBCA6B;
  static constexpr uint32_t kSecondMultiplier = 0xC2B2AE35;

  uint32_t start;
  uint32_t stride;
  uint32_t dither;  // Keeps the multiply-shift unbiased when the pool nears 2^32 rows.

  TSO_HOST_DEVICE uint32_t Slot(uint32_t block, uint32_t rows) const {
    uint32_t x = start + block * stride;
    x = (x ^ (x >> 16)) * kFirstMultiplier;
    x = (x ^ (x >> 13)) * kSecondMultiplier;
    return (uint64_t{x} * rows + dither) >> 32;
  }
};

class SlotHash {
 public:
  SlotHash(HashKind kind, uint64_t seed, uint32_t rows)
      : kind_(kind), rows_(rows), key_(Scramble(seed + kGoldenRatio)) {}

  TSO_HOST_DEVICE HashKind kind() const { return kind_; }
  TSO_HOST_DEVICE uint32_t rows() const { return rows_; }

  TSO_HOST_DEVICE MixedId Mix(int64_t id) const {
    const uint64_t z = Scramble(static_cast<uint64_t>(id) * kGoldenRatio + key_);
    const uint32_t high = z >> 32;
    return {static_cast<uint32_t>(z), high | 1,
            static_cast<uint32_t>(uint64_t{high} * rows_ >> 32)};
  }

  // The pool row that holds block number `block` of `id`.
  TSO_HOST_DEVICE uint32_t operator()(int64_t id, uint32_t block) const {
    if (kind_ == HashKind::kMix) return Mix(id).Slot(block, rows_);
    // Until its check is confirmed, a bad id must look like padding.
    if (kind_ == HashKind::kNone) return Min<uint64_t>(id, rows_);
    const uint64_t sum =
        9824516537 * static_cast<uint64_t>(id) + 57857966300227 * uint64_t{block} + 104729;
    return sum % 117130198221199 % rows_;
  }

 private:
  static constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

  HashKind kind_;
  uint32_t rows_;
  uint64_t key_;
};

}  // namespace tso
