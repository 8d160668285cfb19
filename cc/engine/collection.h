// The lookups of a collection, as one reduction of addressed rows.
// A device supplies MaxBags and SumPacked, as for the plain and the packed bag.
#pragma once

#include "cc/engine/feature_bags.h"

namespace tso::engine {

inline RowBounds TableBounds(const Collection& collection, const PlacedCollection& placed) {
  RowBounds bounds;
  for (const PlacedFeature& f : placed.on_host) {
    for (const Shard& shard : collection.tables[f.table].shards) bounds.Cover(f.dim, shard.data);
  }
  return bounds;
}

inline int64_t LongestBag(const PlacedCollection& placed) {
  int64_t longest = 0;
  for (const Feature& f : placed.on_host) {
    longest = Max<int64_t>(longest, f.HasBagPerId() ? 1
                                    : f.IsRagged()  ? f.ids.values.size
                                                    : f.length);
  }
  return longest;
}

// Through the plain bag's kernel, and then to the feature's place.
template <class T, class Device>
void LookUpLargest(Device& device, const PlacedCollection& placed, const PlacedFeature& f,
                   const FeatureBags<Accum<T>>& bags, const AddressedSums& out, RowBounds bounds) {
  const int64_t size = f.ids.values.size, dim = f.dim;
  const uint32_t *keys = placed.keys + f.first_id, no_key = placed.no_key, first_key = f.first_key;
  const int64_t* rows = Tabulate<int64_t>(device, size, [=] TSO_ON_DEVICE(int64_t i) {
    return keys[i] < no_key ? int64_t{keys[i] - first_key} : -1;
  });
  const uint32_t *own_starts = bags.runs.starts + f.first_bag, first_id = f.first_id;
  const uint32_t* starts = Tabulate<uint32_t>(
      device, f.examples + 1, [=] TSO_ON_DEVICE(int64_t b) { return own_starts[b] - first_id; });
  PoolRows table = f.table_bytes;
  table.whole = {table.whole.data, DTypeOf<T>(), f.hash.rows(), dim};
  const Matrix largest =
      MatrixOf(device.scratch().template Allocate<T>(f.examples * dim), f.examples, dim);
  const Bags of_rows{{{rows, true, size}, true, -1}, false, {}, f.examples, Combiner::kMax};
  const PoolLayout layout = PlainLayout(f.hash.rows(), dim);
  MaxBags(device, PoolBagsArgs{of_rows, layout, table.whole, largest, f.max_indices}, table,
          Runs{starts, f.examples, size});

  const AddressedRows one_each{
      {Iota(device, f.examples + 1), f.examples, f.examples},
      Tabulate<const void*>(device, f.examples,
                            [=] TSO_ON_DEVICE(int64_t b) { return largest.Row<T>(b); }),
      Tabulate<uint32_t>(device, f.examples, [=] TSO_ON_DEVICE(int64_t) { return dim; }),
      largest.dtype,
      bounds};
  device.Reduce(one_each, {out.rows + f.first_bag, out.dtype});
}

template <class T, class Device>
void LookUp(Device& device, const Collection& collection, const PlacedCollection& placed) {
  using A = Accum<T>;
  const FeatureBags<A> bags = BagsOf<A>(device, placed, collection.vector_type);

  // An id with no row reads zeros, which spares the sum a branch.
  const RowBounds bounds = TableBounds(collection, placed);
  const void* zeros = device.Upload(std::vector<char>(collection.RowBytes(bounds.max_width)));
  const uint32_t *keys = placed.keys, no_key = placed.no_key;
  auto* rows = device.scratch().template Allocate<const void*>(placed.ids.total());
  A* weights =
      placed.has_weights ? device.scratch().template Allocate<A>(placed.ids.total()) : nullptr;
  device.ForEachInParts(
      placed.features, placed.placed_ids,
      [=] TSO_ON_DEVICE(const PlacedFeature& f, int64_t i, int64_t entry) {
        const bool reads = keys[entry] < no_key;
        rows[entry] = reads ? f.table_bytes.Row<char>(keys[entry] - f.first_key) : zeros;
        if (weights) weights[entry] = reads && f.weights ? static_cast<const A*>(f.weights)[i] : 1;
      });
  const AddressedSums out{bags.vectors, collection.vector_type, bags.divisors};
  const AddressedRows addressed{bags.runs, rows,    bags.widths,       collection.table_type,
                                bounds,    weights, LongestBag(placed)};
  if (collection.bits) return SumPacked(device, addressed, collection.bits, out);
  device.Reduce(addressed, out);
  for (const PlacedFeature& f : placed.on_host) {
    if (f.combiner == Combiner::kMax) LookUpLargest<T>(device, placed, f, bags, out, bounds);
  }
}

template <class Device>
void Run(Device& device, const LookupFeaturesArgs& args) {
  const Collection& collection = args.collection;
  const PlacedCollection whole = Place(device, collection);
  FindKeys(device, whole);
  device.ConfirmWhile([&] {
    ForEachWidthClass(device, collection, whole, [&](const PlacedCollection& placed) {
      VisitFloat(collection.table_type,
                 [&](auto element) { LookUp<decltype(element)>(device, collection, placed); });
    });
  });
}

}  // namespace tso::engine
