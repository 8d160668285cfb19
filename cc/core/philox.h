// Philox4x32-10 (Salmon et al., SC 2011), numbered as TensorFlow's stateless random ops number it.
#pragma once

#include "cc/core/platform.h"

namespace tso {

struct PhiloxBlock {
  uint32_t words[4];
};

struct Philox {
  static constexpr int kRounds = 10;
  static constexpr uint32_t kMultiplier0 = 0xD2511F53;
  static constexpr uint32_t kMultiplier1 = 0xCD9E8D57;
  static constexpr uint32_t kKeyStep0 = 0x9E3779B9;
  static constexpr uint32_t kKeyStep1 = 0xBB67AE85;

  uint64_t key;
  uint64_t counter_low;
  uint64_t counter_high;

  TSO_HOST_DEVICE PhiloxBlock Counter(uint64_t block) const {
    const uint64_t low = counter_low + block;
    const uint64_t high = counter_high + (low < block);
    return {{uint32_t(low), uint32_t(low >> 32), uint32_t(high), uint32_t(high >> 32)}};
  }

  // Words 4 * block to 4 * block + 3 of the stream.
  TSO_HOST_DEVICE PhiloxBlock operator()(uint64_t block) const {
    PhiloxBlock state = Counter(block);
    for (uint32_t round = 0; round < kRounds; ++round) {
      const uint64_t first = uint64_t{kMultiplier0} * state.words[0];
      const uint64_t second = uint64_t{kMultiplier1} * state.words[2];
      const uint32_t key0 = uint32_t(key) + round * kKeyStep0;
      const uint32_t key1 = uint32_t(key >> 32) + round * kKeyStep1;
      state = {{uint32_t(second >> 32) ^ state.words[1] ^ key0, uint32_t(second),
                uint32_t(first >> 32) ^ state.words[3] ^ key1, uint32_t(first)}};
    }
    return state;
  }
};

}  // namespace tso
