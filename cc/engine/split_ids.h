// Splits ids by their owners and removes repeats, as one grouping. A key stands for a table, an
// owner and a row. Where 32 bits cannot tell all rows apart, two may share a key. If their repeats
// then alternate, a row is listed more than once, which costs bytes and changes no result.
#pragma once

#include "cc/core/split_ids.h"
#include "cc/engine/feature_keys.h"

namespace tso::engine {

struct SplitTable {
  bool by_id;
  uint32_t first_key, keys_of_an_owner;
  SlotHash key_of_id;
  DistinctIds distinct;
};

inline std::vector<SplitTable> KeysOfTables(const SplitIdsArgs& args, uint32_t& no_key) {
  const std::vector<CollectionTable>& tables = args.collection.tables;
  const int64_t most = (kMaxTableRows - 1) / (tables.size() * args.workers);
  std::vector<SplitTable> split;
  no_key = 0;
  for (size_t t = 0; t < tables.size(); ++t) {
    const uint32_t keys =
        args.by_id[t] ? most : Min(most, CeilDiv(tables[t].hash.rows(), args.workers));
    split.push_back({args.by_id[t], no_key, keys, SlotHash(HashKind::kMix, 6, keys)});
    no_key += keys * args.workers;
  }
  return split;
}

// For each table and owner, and then for the end, how many runs come before. Last, how many
// entries those runs hold.
template <class Device>
const uint32_t* RunsBefore(Device& device, const SplitTable* tables, int64_t pairs, int workers,
                           Sorted sorted, Selection edges) {
  return Tabulate<uint32_t>(device, pairs + 2, [=] TSO_ON_DEVICE(int64_t pair) -> uint32_t {
    int64_t low = 0, high = *edges.count - 1;
    if (pair >= pairs) return pair == pairs ? high : edges.positions[high];
    const SplitTable& table = tables[pair / workers];
    const uint32_t key = table.first_key + pair % workers * table.keys_of_an_owner;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      sorted.keys[edges.positions[middle]] < key ? low = middle + 1 : high = middle;
    }
    return low;
  });
}

template <class Device>
void Run(Device& device, const SplitIdsArgs& args) {
  const PlacedCollection placed = Place(device, args.collection, KeysAre::kRowsOfOneTable);
  FindKeys(device, placed);

  uint32_t no_key;
  std::vector<SplitTable> on_host = KeysOfTables(args, no_key);
  const SplitTable* tables = device.Upload(on_host);
  const Ownership ownership{uint32_t(args.workers)};
  const int64_t size = placed.ids.total(), pairs = on_host.size() * args.workers;
  uint32_t *keys = placed.keys, no_row = placed.no_key;
  int64_t* values = device.scratch().template Allocate<int64_t>(size);
  device.ForEachInParts(
      placed.features, placed.placed_ids,
      [=] TSO_ON_DEVICE(const PlacedFeature& f, int64_t i, int64_t entry) {
        const SplitTable& table = tables[f.table];
        const uint32_t row = keys[entry], own_row = row / ownership.workers;
        const int64_t id = f.ids.values[i];
        const uint32_t owner = table.by_id ? ownership.OfId(id) : ownership.OfRow(row);
        const uint32_t low =
            table.by_id ? table.key_of_id(id, 0) : own_row % table.keys_of_an_owner;
        const bool reads = table.by_id ? !f.ids.IsPadding(i) : row < no_row;
        keys[entry] = reads ? table.first_key + owner * table.keys_of_an_owner + low : no_key;
        values[entry] = table.by_id ? id : own_row;
      });

  const Sorted sorted = device.Sort(IndicesOf(keys, size), no_key);
  const int64_t* sorted_values = Tabulate<int64_t>(
      device, size, [=] TSO_ON_DEVICE(int64_t e) { return values[sorted.order[e]]; });
  const Selection edges = device.Select(size + 1, [=] TSO_ON_DEVICE(int64_t e) {
    if (e == 0 || sorted.keys[e - 1] == no_key) return e == 0;
    return e == size || sorted.keys[e - 1] != sorted.keys[e] ||
           sorted_values[e - 1] != sorted_values[e];
  });
  const uint32_t* runs_before = RunsBefore(device, tables, pairs, args.workers, sorted, edges);
  const std::vector<uint32_t> cuts = device.ConfirmCounts(runs_before, pairs + 2);

  Stretches of_tables("the number of distinct ids");
  for (size_t t = 0; t < on_host.size(); ++t) {
    const uint32_t* own = &cuts[t * args.workers];
    for (int w = 0; w < args.workers; ++w)
      args.counts[w * on_host.size() + t] = own[w + 1] - own[w];
    on_host[t].distinct = args.allocate(t, own[args.workers] - own[0]);
    of_tables.Append(own[args.workers] - own[0]);
  }
  const Runs runs{edges.positions, cuts[pairs], cuts[pairs + 1]};
  device.ForEachInParts(device.Upload(on_host), of_tables.On(device),
                        [=] TSO_ON_DEVICE(const SplitTable& table, int64_t i, int64_t run) {
                          table.distinct.ids[i] = sorted_values[runs.starts[run]];
                          table.distinct.repeats[i] = runs.Length(run);
                        });
  const uint32_t* run_of = device.RunOfEachEntry(runs);
  device.ForEach(size, [=] TSO_ON_DEVICE(int64_t e) {
    values[sorted.order[e]] = e < runs.max_entries ? int64_t{run_of[e]} : -1;
  });
  device.ForEachInParts(placed.features, placed.placed_ids,
                        [=] TSO_ON_DEVICE(const PlacedFeature& f, int64_t i, int64_t entry) {
                          const int64_t first = runs_before[f.table * ownership.workers];
                          f.rows[i] = values[entry] < 0 ? -1 : values[entry] - first;
                        });
}

}  // namespace tso::engine
