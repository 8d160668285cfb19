#pragma once

#include <functional>
#include <vector>

#include "cc/core/hashing.h"
#include "cc/core/runs.h"

namespace tso {

enum class Combiner { kSum, kMean, kSqrtn, kMax, kSingle };

// No pool has this row, so it stands for padding and for a bag without a winner.
inline constexpr uint32_t kNoSlot = UINT32_MAX;

struct BagIds {
  Indices values;
  bool has_padding;
  int64_t padding_id;

  TSO_HOST_DEVICE bool IsPadding(int64_t i) const { return has_padding && values[i] == padding_id; }
};

// The bags as the caller gave them. Without offsets they are all of one length.
struct Bags {
  BagIds ids;
  bool has_offsets;
  Indices offsets;
  int64_t count;
  Combiner combiner;
  const void* weights;  // One per id in the pool's Accum type, or null.
};

// Where the columns of an id's vector lie in the pool.
struct PoolLayout {
  SlotHash hash;
  int64_t block;
  int64_t dim;

  TSO_HOST_DEVICE int64_t BlocksPerId() const { return CeilDiv(dim, block); }

  TSO_HOST_DEVICE int64_t Position(uint32_t slot, int64_t col) const {
    return slot == kNoSlot ? -1 : slot * block + col % block;
  }
};

// A plain table is a pool whose hash is the id.
inline PoolLayout PlainLayout(int64_t rows, int64_t dim) {
  return {SlotHash(HashKind::kNone, 0, rows), dim, dim};
}

// A stretch of a pool's rows, aligned to 16 bytes.
struct Shard {
  const void* data;
  int64_t first_row;
};

// A pool as the kernels read it: whole, or in shards on their own device.
struct PoolRows {
  ConstMatrix whole;
  const Shard* shards;  // Null for a whole pool.
  int num_shards;

  template <class T>
  TSO_HOST_DEVICE const T* Row(int64_t row) const {
    if (!shards) return whole.Row<T>(row);
    int shard = 0;  // Counting has no branch to mispredict.
    for (int later = 1; later < num_shards; ++later) shard += shards[later].first_row <= row;
    return static_cast<const T*>(shards[shard].data) + (row - shards[shard].first_row) * whole.cols;
  }
};

struct PoolBagsArgs {
  Bags bags;
  PoolLayout layout;
  ConstMatrix pool;
  Matrix out;
  int64_t* max_indices;            // [bags, dim], for Combiner::kMax.
  std::vector<Shard> shards = {};  // If there are any, `pool` gives only the shape and type.
};

// A gradient with unique rows. Its size is known only after grouping, so the caller allocates it.
struct SparseRows {
  int64_t* rows;
  Matrix values;
};
using AllocateRows = std::function<SparseRows(int64_t count)>;

struct PoolGradArgs {
  Bags bags;
  PoolLayout layout;
  ConstMatrix grad;
  AllocateRows allocate;
};

struct MaxPoolGradArgs {
  Indices max_indices;
  ConstMatrix grad;
  int64_t pool_rows;
  int64_t block;
  AllocateRows allocate;
};

// The dot product of each id's vector with its bag's row of `grad`.
struct BagDotsArgs {
  Bags bags;
  PoolLayout layout;
  ConstMatrix pool;
  ConstMatrix grad;
  void* dots;  // In the pool's Accum type.
  std::vector<Shard> shards = {};
};

struct BagSizesArgs {
  Bags bags;
  int64_t* offset2bag;
  int64_t* bag_size;
};

struct PoolPositionsArgs {
  BagIds ids;
  PoolLayout layout;
  int64_t* positions;  // [ids, dim]
};

// A gradient on its way to the pool: id i adds `scales[i] * grad[bag_of[i]]` to its blocks.
struct IdGrads {
  BagIds ids;
  PoolLayout layout;
  ConstMatrix grad;
  const uint32_t* bag_of;
  const void* scales;  // In the Accum type, or null for ones.
};

// A whole pool's gradient in the Accum type, and which of its rows were looked up.
struct DensePoolGrad {
  const void* sums;
  const uint8_t* touched;
};

}  // namespace tso
