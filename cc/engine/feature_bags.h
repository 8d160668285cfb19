// From the keys of a collection's features to one list of bags.
#pragma once

#include <cmath>

#include "cc/engine/feature_keys.h"

namespace tso::engine {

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

  TSO_HOST_DEVICE void operator()(const PlacedFeature& f, int64_t example, int64_t of_all) const {
    if (of_all == 0) starts[bags.runs.count] = bags.runs.max_entries;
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
      const auto takes_place = [&](int64_t i) {
        return f.keeps_places ? !f.ids.IsPadding(i) : keys[i] < no_key;
      };
      int64_t first = end;
      for (int64_t kept = 0; first > begin && kept < f.max_length;) kept += takes_place(--first);
      for (int64_t i = begin; i < first; ++i) keys[i] = Max(keys[i], no_key);
      // The ids that were dropped lie in the bags of their neighbours, where they add nothing.
      int64_t place = 0;
      const auto open_next = [&](int64_t start, bool is_filled) {
        Open(f, example, example * f.max_length + place, place, place ? start : begin, is_filled);
        ++place;
      };
      for (int64_t i = first; i < end; ++i) {
        if (takes_place(i)) open_next(i, true);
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
  if (placed.examples.total() == 0) device.Clear(starts, 1);
  device.ForEachInParts(
      placed.features, placed.placed_examples,
      FormBags<A, decltype(device.Failed())>{starts, bags, placed.keys, placed.no_key,
                                             FloatBytes(vector_type), device.Failed()});
  return bags;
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
