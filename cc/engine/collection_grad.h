// The gradients of all the tables of a collection, as one grouping and one reduction. A device
// supplies StepRows, as for the optimizers.
#pragma once

#include "cc/engine/collection.h"

namespace tso::engine {

// The ids of all features in the order of their keys.
struct SortedIds : Sorted {
  RunOfEntry bag_of;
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
                     [=] TSO_ON_DEVICE(int64_t e) { return shares[sorted.order[e]]; });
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
                     [=] TSO_ON_DEVICE(int64_t e) { place_of[sorted.order[e]] = e; });
    }
    const PlacedFeature f = feature;
    G* won = device.scratch().template Allocate<G>(f.ids.values.size * f.dim);
    // Where the id's row starts, as `max_indices` counts. A repeat in a bag wins nothing.
    const int64_t* firsts =
        Tabulate<int64_t>(device, f.ids.values.size, [=] TSO_ON_DEVICE(int64_t i) {
          const uint32_t e = place_of[f.first_id + i], bag = sorted.bag_of[f.first_id + i];
          const uint32_t* keys = sorted.keys;
          const bool repeats =
              e > 0 && keys[e - 1] == keys[e] && sorted.bag_of[sorted.order[e - 1]] == bag;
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

// Features may lie side by side in one gradient, whose stride then decides how rows are aligned.
inline RowBounds GradientBounds(const PlacedCollection& placed) {
  RowBounds bounds;
  for (const PlacedFeature& f : placed.on_host) {
    bounds.Cover(f.dim, f.vectors);
    bounds.granule = std::gcd(bounds.granule, f.stride);
  }
  return bounds;
}

// The bags' gradients in the order of the rows that were read, and where each row's begin.
struct GradientsByRow {
  AddressedRows terms;  // Without its runs and widths.
  Sorted by_key;
  Selection edges;
};

template <class G, class Device>
GradientsByRow GroupGradients(Device& device, const PlacedCollection& placed) {
  using A = Accum<G>;
  const FeatureBags<A> bags = BagsOf<A>(device, placed, DTypeOf<G>());
  const int64_t size = placed.ids.total();
  const Sorted by_key = device.Sort(IndicesOf(placed.keys, size), placed.no_key);
  const Selection edges = RunEdges(device, by_key, size, placed.no_key);
  const SortedIds sorted{by_key, device.RunFinder(bags.runs)};
  const void** grads = Tabulate<const void*>(device, size, [=] TSO_ON_DEVICE(int64_t e) {
    return bags.vectors[sorted.bag_of[sorted.order[e]]];
  });
  KeepWonColumns<G>(device, placed, sorted, grads);
  return {{Runs{}, grads, nullptr, DTypeOf<G>(), GradientBounds(placed),
           SortedShares<A>(device, placed, bags.divisors, sorted)},
          by_key,
          edges};
}

template <class Device>
void Run(Device& device, const FeaturesGradArgs& args) {
  const Collection& collection = args.collection;
  const PlacedCollection placed = Place(device, collection);
  FindKeys(device, placed);
  device.StopIfFailed();
  GradientsByRow by_row;
  VisitFloat(collection.vector_type,
             [&](auto element) { by_row = GroupGradients<decltype(element)>(device, placed); });
  std::vector<ShardGradient> shards = ShardsOf(collection);
  const uint32_t* first_runs =
      FirstRuns(device, shards, placed.no_key, by_row.by_key, by_row.edges);
  const std::vector<uint32_t> cuts = device.ConfirmCounts(first_runs, shards.size() + 1);
  for (size_t s = 0; s < shards.size(); ++s) {
    const SparseRows result = args.allocate(s, cuts[s + 1] - cuts[s], shards[s].dim);
    shards[s].rows = result.rows;
    shards[s].values = static_cast<char*>(result.values.data);
  }
  const SparseGroups groups{
      {by_row.edges.positions, cuts.back(), placed.ids.total()}, nullptr, by_row.by_key.keys};
  auto* sums = device.scratch().template Allocate<void*>(groups.runs.count);
  auto* widths = device.scratch().template Allocate<uint32_t>(groups.runs.count);
  const int64_t element_bytes = FloatBytes(collection.table_type);
  device.ForEachInParts(device.Upload(shards),
                        Runs{first_runs, int64_t(shards.size()), cuts.back()},
                        [=] TSO_ON_DEVICE(const ShardGradient& shard, int64_t i, int64_t run) {
                          shard.rows[i] = groups.Key(run) - shard.first_key;
                          sums[run] = shard.values + i * shard.dim * element_bytes;
                          widths[run] = shard.dim;
                        });
  by_row.terms.runs = groups.runs;
  by_row.terms.widths = widths;
  device.Reduce(by_row.terms, {sums, collection.table_type});
}

// Of the tables that these features train.
inline RowBounds StateBounds(const StepFeaturesArgs& args, const PlacedCollection& placed) {
  RowBounds bounds;
  std::vector<bool> is_read(args.collection.tables.size());
  for (const PlacedFeature& f : placed.on_host) {
    is_read[f.table] = true;
    bounds.Cover(f.dim, nullptr);
  }
  const RowUpdate* update = args.updates.data();
  for (size_t t = 0; t < is_read.size(); ++t) {
    const CollectionTable& table = args.collection.tables[t];
    for (size_t s = 0; !table.frozen && s < table.shards.size(); ++s, ++update) {
      if (is_read[t]) CoverState(*update, bounds);
    }
  }
  return bounds;
}

// It does not wait to learn how many rows were read. Any runs past those are empty, and have no
// width.
template <class Device>
void StepReadRows(Device& device, const StepFeaturesArgs& args, const PlacedCollection& placed) {
  GradientsByRow by_row = GroupGradients<float>(device, placed);
  const Selection edges = by_row.edges;
  const int64_t size = placed.ids.total();
  const int64_t count = device.AtMost(edges.count, Min<int64_t>(size, placed.no_key) + 1) - 1;

  const std::vector<ShardGradient> on_host = ShardsOf(args.collection);
  std::vector<uint32_t> first_keys;
  for (const ShardGradient& shard : on_host) first_keys.push_back(shard.first_key);
  const Runs keys_of_shards{device.Upload(first_keys), int64_t(on_host.size()), placed.no_key};
  const ShardGradient* shards = device.Upload(on_host);
  const RowUpdate* updates = device.Upload(args.updates);

  auto* starts = device.scratch().template Allocate<uint32_t>(count + 1);
  auto* widths = device.scratch().template Allocate<uint32_t>(count + 1);
  auto* places = device.scratch().template Allocate<RowSteps::Place>(count + 1);
  const uint32_t* keys = by_row.by_key.keys;
  device.ForEach(count + 1, [=] TSO_ON_DEVICE(int64_t run) {
    const int64_t read = *edges.count - 1;
    starts[run] = edges.positions[Min(run, read)];
    widths[run] = 0;
    places[run] = {};
    if (run >= read) return;
    const uint32_t key = keys[starts[run]];
    const ShardGradient& shard = shards[keys_of_shards.Find(key)];
    widths[run] = shard.dim;
    places[run] = {shard.update, key - shard.first_key};
  });
  by_row.terms.runs = {starts, count, size};
  by_row.terms.widths = widths;
  StepRows(device, by_row.terms,
           RowSteps{args.updates[0], updates, places, StateBounds(args, placed)});
}

template <class Device>
void Run(Device& device, const StepFeaturesArgs& args) {
  const PlacedCollection whole = Place(device, args.collection);
  FindKeys(device, whole);
  const auto step = [&] {
    ForEachWidthClass(device, args.collection, whole,
                      [&](const PlacedCollection& placed) { StepReadRows(device, args, placed); });
  };
  if (!args.follows_lookup) return device.ConfirmWhile(step);
  device.StopIfFailed();
  step();
}

}  // namespace tso::engine
