// Hashes and random streams as the kernels compute them, against digests that were recorded on
// x86-64. A model that moves between processors depends on them.
#include "cc/core/hashed_bag.h"
#include "cc/core/stochastic_cast.h"
#include "tests/cc/arrays.h"

namespace tso::testing {
namespace {

// FNV-1a over the values, which are all whole numbers once scaled.
uint64_t Fingerprint(const Array& array, double scale = 1) {
  uint64_t hash = 0xCBF29CE484222325;
  for (int64_t i = 0; i < array.size(); ++i)
    hash = (hash ^ int64_t(array[i] * scale)) * 0x100000001B3;
  return hash;
}

// Each element of the pool holds its own position.
uint64_t PositionsRead(HashKind hash, int64_t block) {
  constexpr int64_t kRows = 1009, kIds = 50, kDim = 40;
  const Array pool(DType::kFloat32, kRows, block), out(DType::kFloat32, kIds, kDim);
  for (int64_t i = 0; i < pool.size(); ++i) pool.Set(i, i);
  Integers ids;
  for (uint64_t i = 0; i < kIds; ++i) ids.push_back(i * i * 0x0123456789ABCDEF - 1);
  const Array id_array = Array::Of(ids);
  const Bags bags{{id_array.indices()}, false, {}, kIds, Combiner::kSum};
  Run(PoolBagsArgs{bags, {SlotHash(hash, 7, kRows), block, kDim}, pool, out}, {&out});
  return Fingerprint(out);
}

uint64_t RoundedByChance(DType from, DType to) {
  const Array x(from, 999, 1), out(to, 999, 1);
  for (int64_t i = 0; i < x.size(); ++i) x.Set(i, (i * 7919 % 20011 - 10000) / 81.0);
  Run(CastArgs{x, out, true, {20, ~uint64_t{0} - 30, 5}}, {&out});
  return Fingerprint(out, 0x1p24);
}

void ExpectRecorded(const std::vector<uint64_t>& actual, const std::vector<uint64_t>& recorded) {
  std::string all;
  for (uint64_t each : actual) all += Message(" 0x", std::hex, each);
  EXPECT(actual == recorded, "got", all);
}

TEST(HashesGiveTheRecordedBits) {
  ExpectRecorded({PositionsRead(HashKind::kMix, 1), PositionsRead(HashKind::kMix, 8),
                  PositionsRead(HashKind::kLinear, 1)},
                 {0x57437889f7f05562, 0x5efc37388bcc8395, 0x4a86dda69426fd70});
}

TEST(RandomStreamsGiveTheRecordedBits) {
  ExpectRecorded({RoundedByChance(DType::kFloat32, DType::kInt8),
                  RoundedByChance(DType::kFloat32, DType::kBFloat16),
                  RoundedByChance(DType::kFloat32, DType::kFloat16),
                  RoundedByChance(DType::kFloat64, DType::kInt32)},
                 {0x4a25478453068727, 0xf70fbc0ced2cd727, 0x4c9d672b904a5327, 0x4a25478453068727});
}

}  // namespace
}  // namespace tso::testing
