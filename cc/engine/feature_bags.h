// From the features of a collection to one list of bags. The rows of all tables are numbered end to
// end, and an id's key is the number of its row.
#pragma once

#include <cmath>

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
  Runs placed_ids;
  uint32_t no_key = 0;  // For an id that reads no row. The next is for one that is an error.
  uint32_t* keys;
  bool has_weights = false, divides = false;
};

template <class Device>
PlacedCollection Place(Device& device, const Collection& collection) {
  PlacedCollection placed;
  std::vector<Shard> all_shards;
  std::vector<uint32_t> first_keys, first_shards;
  for (const CollectionTable& table : collection.tables) {
    CheckLimit("the number of rows in all tables", int64_t{placed.no_key} + table.hash.rows(),
               kMaxTableRows - 1);
    first_keys.push_back(placed.no_key);
    placed.no_key += table.hash.rows();
    first_shards.push_back(all_shards.size());
    all_shards.insert(all_shards.end(), table.shards.begin(), table.shards.end());
  }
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

// Fills in the keys, and queues every check.
template <class Device>
void FindKeys(Device& device, const PlacedCollection& placed) {
  RequireRowSplits(device, placed);
  uint32_t* keys = placed.keys;
  const uint32_t no_key = placed.no_key;
  device.ForEachInParts(placed.features, placed.placed_ids,
                        [=] TSO_ON_DEVICE(const PlacedFeature& f, int64_t i, int64_t entry) {
                          const uint32_t row = f.hash(f.ids.values[i], 0);
                          const uint32_t if_known = f.frozen ? no_key : f.first_key + row;
                          keys[entry] = f.ids.IsPadding(i)    ? no_key
                                        : row < f.hash.rows() ? if_known
                                                              : no_key + !f.skips_unknown;
                        });
  device.Require(
      placed.ids.total(), [=] TSO_ON_DEVICE(int64_t entry) { return keys[entry] <= no_key; },
      [&](int64_t entry) { return NotARow(device, placed, entry); });
}

// The bags of all features. One of Combiner::kMax has no width, as it is no sum.
template <class A>
struct FeatureBags {
  Runs runs;
  void** vectors;
  uint32_t* widths;
  A* divisors;  // Null if no feature divides.
};

// Makes the bags of one example. It is safe to run before the checks are confirmed.
template <class A, class Failed>
struct FormBags {
  uint32_t* starts;
  FeatureBags<A> bags;
  uint32_t* all_keys;
  uint32_t no_key;
  int64_t element_bytes;
  Failed failed;

  TSO_HOST_DEVICE void operator()(const PlacedFeature& f, int64_t example, int64_t) const {
    const int64_t begin = Split(f, example), end = Split(f, example + 1);
    uint32_t* keys = all_keys + f.first_id;
    if (f.combiner != Combiner::kSingle) {
      Open(f, example, example, 0, begin, true);
      if (f.combiner == Combiner::kMean || f.combiner == Combiner::kSqrtn) {
        bags.divisors[f.first_bag + example] = Divisor(f, keys, begin, end);
      }
    } else if (f.max_length == 0) {
      for (int64_t i = begin; i < end; ++i) Open(f, example, i, i - begin, i, keys[i] < no_key);
    } else {
      for (int64_t i = end, kept = 0; i-- > begin;) {
        if (keys[i] < no_key && ++kept > f.max_length) keys[i] = no_key;
      }
      // The ids that were dropped lie in the bags of their neighbours, where they add nothing.
      int64_t place = 0;
      const auto open_next = [&](int64_t start, bool is_filled) {
        Open(f, example, example * f.max_length + place, place, place ? start : begin, is_filled);
        ++place;
      };
      for (int64_t i = begin; i < end; ++i) {
        if (keys[i] < no_key) open_next(i, true);
      }
      while (place < f.max_length) open_next(end, false);
    }
  }

  TSO_HOST_DEVICE int64_t Split(const Feature& f, int64_t example) const {
    if (!f.IsRagged()) return example * f.length;
    return failed() ? (example ? f.ids.values.size : 0) : f.row_splits[example];
  }

  // `bag` is counted within the feature, and `place` within the example.
  TSO_HOST_DEVICE void Open(const PlacedFeature& f, int64_t example, int64_t bag, int64_t place,
                            int64_t start, bool is_filled) const {
    const int64_t run = f.first_bag + bag;
    starts[run] = f.first_id + start;
    if (f.mask) f.mask[bag] = is_filled;
    if (f.offsets) f.offsets[bag] = start;
    if (bags.divisors) bags.divisors[run] = 1;
    if (!f.vectors) return;
    const int64_t offset = f.stride ? example * f.stride + place * f.dim : bag * f.dim;
    bags.vectors[run] = static_cast<char*>(f.vectors) + offset * element_bytes;
    bags.widths[run] = f.combiner == Combiner::kMax ? 0 : f.dim;
  }

  TSO_HOST_DEVICE A Divisor(const Feature& f, const uint32_t* keys, int64_t begin,
                            int64_t end) const {
    constexpr int64_t kStretch = 1024;  // One long sum would drift.
    const bool root = f.combiner == Combiner::kSqrtn;
    const A* weights = static_cast<const A*>(f.weights);
    double total = 0;
    for (; begin < end; begin += kStretch) {
      A sum = 0;
      for (int64_t i = begin; i < Min(end, begin + kStretch); ++i) {
        const A weight = weights ? weights[i] : 1;
        sum += keys[i] >= no_key ? 0 : root ? weight * weight : weight;
      }
      total += sum;
    }
    return root ? std::sqrt(A(total)) : A(total);
  }
};

template <class A, class Device>
FeatureBags<A> BagsOf(Device& device, const PlacedCollection& placed, DType vector_type) {
  ScratchAllocator& scratch = device.scratch();
  const int64_t count = placed.bags.total(), num_ids = placed.ids.total();
  uint32_t* starts = scratch.Allocate<uint32_t>(count + 1);
  const FeatureBags<A> bags{{starts, count, num_ids},
                            scratch.Allocate<void*>(count),
                            scratch.Allocate<uint32_t>(count),
                            placed.divides ? scratch.Allocate<A>(count) : nullptr};
  device.ForEach(1, [=] TSO_ON_DEVICE(int64_t) { starts[count] = num_ids; });
  device.ForEachInParts(
      placed.features, placed.examples.On(device),
      FormBags<A, decltype(device.Failed())>{starts, bags, placed.keys, placed.no_key,
                                             FloatBytes(vector_type), device.Failed()});
  return bags;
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

template <class Device>
void Run(Device& device, const FeatureRowsArgs& args) {
  const PlacedCollection placed = Place(device, args.collection);
  FindKeys(device, placed);
  device.Confirm();
  BagsOf<float>(device, placed, args.collection.vector_type);
  const uint32_t *keys = placed.keys, no_key = placed.no_key;
  device.ForEachInParts(placed.features, placed.placed_ids,
                        [=] TSO_ON_DEVICE(const PlacedFeature& f, int64_t i, int64_t entry) {
                          f.rows[i] =
                              keys[entry] < no_key ? int64_t{keys[entry] - f.first_key} : -1;
                        });
}

}  // namespace tso::engine
