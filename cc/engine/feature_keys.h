// Places the features of a collection on the device, checks them, and gives each id a key. The rows
// of all tables are numbered end to end, and an id's key is the number of its row.
#pragma once

#include <map>

#include "cc/core/backend.h"
#include "cc/core/collection.h"
#include "cc/engine/steps.h"

namespace tso::engine {

struct PlacedFeature : Feature {
  SlotHash hash;
  bool skips_unknown, frozen;
  int64_t dim;
  uint32_t first_key, first_id, first_bag;
  PoolRows table_bytes;
};

inline bool IsUsual(const PlacedFeature& f) {
  return f.hash.kind() == HashKind::kNone && f.ids.values.wide && !f.frozen && !f.weights &&
         !f.table_bytes.shards && f.combiner != Combiner::kSingle && !f.mask && !f.offsets;
}

struct PlacedCollection {
  std::vector<PlacedFeature> on_host;
  const PlacedFeature* features;
  Stretches ids{"the number of ids"}, examples{"the number of examples"},
      bags{"the number of bags"}, splits{"the length of `row_splits`"};
  Runs placed_ids, placed_examples;
  uint32_t no_key = 0;  // For an id that reads no row. The next is for one that is an error.
  uint32_t* keys;
  bool has_weights = false, divides = false;
};

// Rows that are not numbered end to end have no limit in common.
enum class KeysAre { kRowsOfAllTables, kRowsOfOneTable };

template <class Device>
PlacedCollection Place(Device& device, const Collection& collection,
                       KeysAre keys = KeysAre::kRowsOfAllTables) {
  PlacedCollection placed;
  std::vector<Shard> all_shards;
  std::vector<uint32_t> first_keys, first_shards;
  for (const CollectionTable& table : collection.tables) {
    CheckLimit("the number of rows in all tables", int64_t{placed.no_key} + table.hash.rows(),
               kMaxTableRows - 1);
    first_keys.push_back(placed.no_key);
    if (keys == KeysAre::kRowsOfAllTables) placed.no_key += table.hash.rows();
    first_shards.push_back(all_shards.size());
    all_shards.insert(all_shards.end(), table.shards.begin(), table.shards.end());
  }
  if (keys == KeysAre::kRowsOfOneTable) placed.no_key = kMaxTableRows - 1;
  const Shard* shards = device.Upload(all_shards);
  for (const Feature& f : collection.features) {
    Check(f.examples > 0 || f.ids.values.size == 0, "feature '", f.name,
          "' has ids, but no examples");
    const CollectionTable& table = collection.tables[f.table];
    const int num_shards = table.shards.size();
    const ConstMatrix bytes{table.shards[0].data, DType::kUInt8, table.hash.rows(),
                            collection.RowBytes(table.dim)};
    placed.on_host.push_back(
        {f, table.hash, table.skips_unknown, table.frozen, table.dim, first_keys[f.table],
         placed.ids.Append(f.ids.values.size), placed.bags.Append(f.NumBags()),
         PoolRows{bytes, num_shards > 1 ? shards + first_shards[f.table] : nullptr, num_shards}});
    placed.examples.Append(f.examples);
    placed.splits.Append(f.row_splits.size);
    placed.has_weights |= f.weights != nullptr;
    placed.divides |= f.combiner == Combiner::kMean || f.combiner == Combiner::kSqrtn;
  }
  placed.features = device.Upload(placed.on_host);
  placed.placed_ids = placed.ids.On(device);
  placed.placed_examples = placed.examples.On(device);
  placed.keys = device.scratch().template Allocate<uint32_t>(placed.ids.total());
  return placed;
}

template <class Device>
void RequireRowSplits(Device& device, const PlacedCollection& placed) {
  if (placed.splits.total() == 0) return;
  const PlacedFeature* features = placed.features;
  const Runs splits = placed.splits.On(device);
  device.Require(
      splits.max_entries,
      [=] TSO_ON_DEVICE(int64_t entry) {
        const int64_t number = splits.Find(entry), b = entry - splits.starts[number];
        const Feature& f = features[number];
        const int64_t split = f.row_splits[b], size = f.ids.values.size;
        return (b ? split >= f.row_splits[b - 1] : split == 0) &&
               (b < f.examples ? split <= size : split == size);
      },
      [&](int64_t entry) {
        const Runs stretches = placed.splits.OnHost();
        const int64_t number = stretches.Find(entry), b = entry - stretches.starts[number];
        const Feature& f = placed.on_host[number];
        return Message("`row_splits[", b, "]` = ", Fetch(device, f.row_splits, b),
                       " breaks the rule that splits rise from 0 to ", f.ids.values.size,
                       ", in feature '", f.name, "'");
      });
}

template <class Device>
std::string NotARow(Device& device, const PlacedCollection& placed, int64_t entry) {
  const PlacedFeature& f = placed.on_host[placed.ids.OnHost().Find(entry)];
  const int64_t i = entry - f.first_id;
  const std::string place = f.IsRagged() ? Message(".values[", i)
                            : f.is_list  ? Message("[", i)
                                         : Message("[", i / f.length, ", ", i % f.length);
  return Message("`ids", place, "]` = ", Fetch(device, f.ids.values, i), " is not in [0, ",
                 f.hash.rows(), "), in feature '", f.name, "'");
}

struct FindKey {
  uint32_t* keys;
  uint32_t no_key;

  TSO_HOST_DEVICE void operator()(const PlacedFeature& f, int64_t i, int64_t entry) const {
    const uint32_t row = f.hash(f.ids.values[i], 0);
    const uint32_t if_known = f.frozen ? no_key : f.first_key + row;
    keys[entry] = f.ids.IsPadding(i)    ? no_key
                  : row < f.hash.rows() ? if_known
                                        : no_key + !f.skips_unknown;
  }
};

// Fills in the keys, and queues every check.
template <class Device>
void FindKeys(Device& device, const PlacedCollection& placed) {
  RequireRowSplits(device, placed);
  const FindKey find{placed.keys, placed.no_key};
  device.FillAndRequire(
      placed.features, placed.placed_ids, find,
      [=] TSO_ON_DEVICE(int64_t entry) { return find.keys[entry] <= find.no_key; },
      [&](int64_t entry) { return NotARow(device, placed, entry); });
}

// Calls `work` with the features of each class of width, whose keys are filled in. A GPU sizes its
// teams and scratch for the widest row of a launch, and loads packs only if every row allows it.
template <class Device, class Work>
void ForEachWidthClass(Device& device, const Collection& collection, const PlacedCollection& whole,
                       Work work) {
  constexpr int64_t kNarrow = 32;
  if (Device::kKind == DeviceKind::kCpu) return work(whole);
  std::map<std::pair<bool, bool>, std::vector<Feature>> classes;
  for (const PlacedFeature& f : whole.on_host) {
    classes[{f.dim * FloatBytes(collection.table_type) % 16 == 0, f.dim > kNarrow}].push_back(f);
  }
  if (classes.size() == 1) return work(whole);
  Collection some = collection;
  for (const auto& [kind, features] : classes) {
    const ScratchAllocator::Scope scope(device.scratch());
    some.features = features;
    const PlacedCollection placed = Place(device, some);
    device.ForEachInParts(placed.features, placed.placed_ids, FindKey{placed.keys, placed.no_key});
    work(placed);
  }
}

template <class Device>
void Run(Device& device, const CheckFeaturesArgs& args) {
  const PlacedCollection placed = Place(device, args.collection);
  bool refuses_ids = false;
  for (const CollectionTable& table : args.collection.tables) {
    refuses_ids |= table.hash.kind() == HashKind::kNone && !table.skips_unknown;
  }
  refuses_ids ? FindKeys(device, placed) : RequireRowSplits(device, placed);
  device.Confirm();
}

}  // namespace tso::engine
