// Many features that look ids up in many tables.
#pragma once

#include "cc/core/apply_rows.h"
#include "cc/core/packed.h"

namespace tso {

struct CollectionTable {
  SlotHash hash;  // It knows the number of rows.
  bool skips_unknown;
  int64_t dim;
  std::vector<Shard> shards;  // One at least. Only a lookup reads their data.
  bool frozen = false;        // Then its gradient has no rows.

  int64_t RowsOfShard(size_t s) const {
    return (s + 1 < shards.size() ? shards[s + 1].first_row : hash.rows()) - shards[s].first_row;
  }
};

// A feature's ids come as examples. Each example is one bag, or with Combiner::kSingle a bag for
// each of its ids, or for each of `max_length` places.
struct Feature {
  const char* name;
  int table;
  BagIds ids;
  Indices row_splits;  // Empty if each example has `length` ids.
  int64_t examples;
  int64_t length;
  bool is_list;  // Whether the ids came as one for each example.
  Combiner combiner;
  int64_t max_length = 0;
  const void* weights = nullptr;  // One per id in the tables' Accum type.

  // The bags' vectors, or their gradient. With a stride, that is how far apart examples lie.
  void* vectors = nullptr;
  int64_t stride = 0;
  bool* mask = nullptr;            // Whether each bag of Combiner::kSingle holds an id.
  int64_t* max_indices = nullptr;  // [examples, dim], for Combiner::kMax.

  int64_t* rows = nullptr;  // These two are the results of FeatureRowsArgs.
  int64_t* offsets = nullptr;

  bool keeps_places = false;  // Whether an id with no row takes one of `max_length` places.

  TSO_HOST_DEVICE bool IsRagged() const { return row_splits.size > 0; }
  TSO_HOST_DEVICE bool HasBagPerId() const { return combiner == Combiner::kSingle && !max_length; }
  TSO_HOST_DEVICE int64_t NumBags() const {
    return HasBagPerId() ? ids.values.size : examples * Max<int64_t>(max_length, 1);
  }
};

struct Collection {
  std::vector<Feature> features;
  std::vector<CollectionTable> tables;
  DType table_type = DType::kFloat32;
  DType vector_type = DType::kFloat32;  // With the same Accum type.
  int bits = 0;  // Unless this is 0, the tables are packed, and unpack to float32.

  int64_t RowBytes(int64_t dim) const {
    return bits ? PackedRowBytes(bits, dim) : dim * FloatBytes(table_type);
  }
};

struct LookupFeaturesArgs {
  Collection collection;
};

// `allocate` is called for each shard of each table, in order.
struct FeaturesGradArgs {
  Collection collection;
  std::function<SparseRows(int shard, int64_t count, int64_t dim)> allocate;
};

// The step that those gradients would give, without writing them out. Tables and vectors are
// float32, and there is an update for each shard of each table that is not frozen.
struct StepFeaturesArgs {
  Collection collection;
  std::vector<RowUpdate> updates;
  // Then a GPU does not wait to report what that lookup has reported. Bad ids still step nothing.
  bool follows_lookup = false;
};

// Only refuses what a lookup would.
struct CheckFeaturesArgs {
  Collection collection;
};

// The row that each id reads, or -1, and where each bag starts.
struct FeatureRowsArgs {
  Collection collection;
};

}  // namespace tso
