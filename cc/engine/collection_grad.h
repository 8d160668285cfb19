// The gradients of all the tables of a collection, as one grouping and one reduction. A device
// supplies StepRows, as for the optimizers.
#pragma once

#include "cc/engine/collection.h"

namespace tso::engine {

// The ids of all features in the order of their keys, with a run for each row that they read.
struct SortedIds {
  SparseGroups groups;
  const uint32_t* bag_of;
};

// How much of its bag's gradient each sorted id takes, or null if all take the whole of it.
template <class A, class Device>
const A* SortedShares(Device& device, const PlacedCollection& placed, const A* divisors,
                      SortedIds sorted) {
  if (!placed.has_weights && !divisors) return nullptr;
  A* shares = device.scratch().template Allocate<A>(placed.ids.total());
  device.ForEachInParts(placed.features, placed.placed_ids,
                        [=] TSO_ON_DEVICE(const PlacedFeature& f, int64_t i, int64_t entry) {
                          const A weight = f.weights ? static_cast<const A*>(f.weights)[i] : 1;
                          const A divisor = divisors ? divisors[sorted.bag_of[entry]] : 1;
                          shares[entry] = divisor == 0 ? 0 : weight / divisor;
                        });
  return Tabulate<A>(device, placed.ids.total(),
                     [=] TSO_ON_DEVICE(int64_t e) { return shares[sorted.groups.order[e]]; });
}

// Points each id of Combiner::kMax at a copy of its bag's gradient, with only the columns it won.
template <class G, class Device>
void KeepWonColumns(Device& device, const PlacedCollection& placed, SortedIds sorted,
                    const void** grads) {
  uint32_t* place_of = nullptr;
  for (const PlacedFeature& feature : placed.on_host) {
    if (feature.combiner != Combiner::kMax) continue;
    if (!place_of) {
      place_of = device.scratch().template Allocate<uint32_t>(placed.ids.total());
      device.ForEach(placed.ids.total(),
                     [=] TSO_ON_DEVICE(int64_t e) { place_of[sorted.groups.order[e]] = e; });
    }
    const PlacedFeature f = feature;
    G* won = device.scratch().template Allocate<G>(f.ids.values.size * f.dim);
    // Where the id's row starts, as `max_indices` counts. A repeat in a bag wins nothing.
    const int64_t* firsts =
        Tabulate<int64_t>(device, f.ids.values.size, [=] TSO_ON_DEVICE(int64_t i) {
          const uint32_t e = place_of[f.first_id + i], bag = sorted.bag_of[f.first_id + i];
          const uint32_t* keys = sorted.groups.sorted_keys;
          const bool repeats =
              e > 0 && keys[e - 1] == keys[e] && sorted.bag_of[sorted.groups.order[e - 1]] == bag;
          return repeats ? INT64_MIN : (keys[e] - f.first_key) * f.dim;
        });
    device.ForEachCell(f.ids.values.size, f.dim, [=] TSO_ON_DEVICE(int64_t i, int64_t col) {
      const int64_t bag = sorted.bag_of[f.first_id + i] - f.first_bag;
      const G* grad = static_cast<const G*>(grads[place_of[f.first_id + i]]);
      won[i * f.dim + col] = f.max_indices[bag * f.dim + col] == firsts[i] + col ? grad[col] : G{};
    });
    device.ForEach(f.ids.values.size, [=] TSO_ON_DEVICE(int64_t i) {
      grads[place_of[f.first_id + i]] = won + i * f.dim;
    });
  }
}

struct ShardGradient {
  uint32_t first_key;
  uint32_t dim;
  int64_t* rows;
  char* values;
  uint32_t update;
};

inline std::vector<ShardGradient> ShardsOf(const Collection& collection) {
  std::vector<ShardGradient> shards;
  uint32_t first_key = 0, update = 0;
  for (const CollectionTable& table : collection.tables) {
    for (const Shard& shard : table.shards) {
      shards.push_back(
          {uint32_t(first_key + shard.first_row), uint32_t(table.dim), nullptr, nullptr, update});
      update += !table.frozen;
    }
    first_key += table.hash.rows();
  }
  return shards;
}

// For each shard, and then for `no_key`, how many runs have a lower key.
template <class Device>
const uint32_t* FirstRuns(Device& device, const std::vector<ShardGradient>& shards, uint32_t no_key,
                          Sorted sorted, Selection edges) {
  const ShardGradient* placed = device.Upload(shards);
  const int64_t count = shards.size();
  return Tabulate<uint32_t>(device, count + 1, [=] TSO_ON_DEVICE(int64_t shard) {
    const uint32_t key = shard < count ? placed[shard].first_key : no_key;
    int64_t low = 0;
    for (int64_t high = *edges.count - 1; low < high;) {
      const int64_t middle = (low + high) / 2;
      sorted.keys[edges.positions[middle]] < key ? low = middle + 1 : high = middle;
    }
    return low;
  });
}

// A run of the bags' gradients for each row that was read.
struct GradientsByRow {
  AddressedRows terms;  // Without its widths.
  SparseGroups groups;
  Runs of_shards;  // Which runs each shard has. `cuts` is the same on the host.
  std::vector<uint32_t> cuts;
};

template <class G, class Device>
GradientsByRow GroupGradients(Device& device, const Collection& collection) {
  using A = Accum<G>;
  const PlacedCollection placed = Place(device, collection);
  FindKeys(device, placed);
  const FeatureBags<A> bags = BagsOf<A>(device, placed, collection.vector_type);

  const int64_t size = placed.ids.total();
  const Sorted by_key = device.Sort(IndicesOf(placed.keys, size), placed.no_key);
  const Selection edges = RunEdges(device, by_key, size, placed.no_key);
  const std::vector<ShardGradient> shards = ShardsOf(collection);
  const uint32_t* first_runs = FirstRuns(device, shards, placed.no_key, by_key, edges);
  const std::vector<uint32_t> cuts = device.ConfirmCounts(first_runs, shards.size() + 1);
  const SortedIds sorted{{{edges.positions, cuts.back(), size}, by_key.order, by_key.keys},
                         device.RunOfEachEntry(bags.runs)};
  const void** grads = Tabulate<const void*>(device, size, [=] TSO_ON_DEVICE(int64_t e) {
    return bags.vectors[sorted.bag_of[sorted.groups.order[e]]];
  });
  KeepWonColumns<G>(device, placed, sorted, grads);
  return {{sorted.groups.runs, grads, nullptr, collection.vector_type, BoundsOf(collection),
           SortedShares<A>(device, placed, bags.divisors, sorted)},
          sorted.groups,
          {first_runs, int64_t(shards.size()), cuts.back()},
          cuts};
}

template <class Device>
void Run(Device& device, const FeaturesGradArgs& args) {
  const Collection& collection = args.collection;
  GradientsByRow by_row;
  VisitFloat(collection.vector_type,
             [&](auto element) { by_row = GroupGradients<decltype(element)>(device, collection); });
  std::vector<ShardGradient> shards = ShardsOf(collection);
  for (size_t s = 0; s < shards.size(); ++s) {
    const SparseRows result = args.allocate(s, by_row.cuts[s + 1] - by_row.cuts[s], shards[s].dim);
    shards[s].rows = result.rows;
    shards[s].values = static_cast<char*>(result.values.data);
  }
  const SparseGroups groups = by_row.groups;
  auto* sums = device.scratch().template Allocate<void*>(groups.runs.count);
  auto* widths = device.scratch().template Allocate<uint32_t>(groups.runs.count);
  const int64_t element_bytes = FloatBytes(collection.table_type);
  device.ForEachInParts(device.Upload(shards), by_row.of_shards,
                        [=] TSO_ON_DEVICE(const ShardGradient& shard, int64_t i, int64_t run) {
                          shard.rows[i] = groups.Key(run) - shard.first_key;
                          sums[run] = shard.values + i * shard.dim * element_bytes;
                          widths[run] = shard.dim;
                        });
  by_row.terms.widths = widths;
  device.Reduce(by_row.terms, {sums, collection.table_type});
}

template <class Device>
void Run(Device& device, const StepFeaturesArgs& args) {
  GradientsByRow by_row = GroupGradients<float>(device, args.collection);
  const SparseGroups groups = by_row.groups;
  auto* places = device.scratch().template Allocate<RowSteps::Place>(groups.runs.count);
  auto* widths = device.scratch().template Allocate<uint32_t>(groups.runs.count);
  device.ForEachInParts(device.Upload(ShardsOf(args.collection)), by_row.of_shards,
                        [=] TSO_ON_DEVICE(const ShardGradient& shard, int64_t, int64_t run) {
                          places[run] = {shard.update, groups.Key(run) - shard.first_key};
                          widths[run] = shard.dim;
                        });
  by_row.terms.widths = widths;
  for (const RowUpdate& update : args.updates) CoverState(update, by_row.terms.bounds);
  StepRows(device, by_row.terms, RowSteps{args.updates[0], device.Upload(args.updates), places});
}

}  // namespace tso::engine
