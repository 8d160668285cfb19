// The search for the best items. A device supplies SlabsWanted, and SearchSlabs, which offers each
// score that may matter. The result is exact, so it does not depend on the slabs.
#pragma once

#include "cc/core/top_k.h"
#include "cc/engine/steps.h"

namespace tso::engine {

template <class Device>
Groups ExcludedItems(Device& device, const TopKArgs& args) {
  const Indices queries = args.excluded_for, items = args.excluded;
  const int64_t size = items.size, num_queries = args.queries.rows, num_items = args.items.rows;
  if (size == 0) return {};
  RequireInRange(device, "excluded_for", queries, 0, num_queries);
  device.Require(size, InRange{items, -1, num_items}, [=, &device](int64_t i) {
    return Message("`exclude` holds ", Fetch(device, items, i), " for query ",
                   Fetch(device, queries, i), ", which is not in [-1, ", num_items, ")");
  });
  // A bad number counts as padding, so that a GPU need not wait for the checks.
  const uint32_t* keys = Tabulate<uint32_t>(
      device, size, [=] TSO_ON_DEVICE(int64_t i) { return Min<uint64_t>(items[i], num_items); });
  const Sorted by_item = device.Sort(IndicesOf(keys, size), num_items);
  const uint32_t* owners = Tabulate<uint32_t>(device, size, [=] TSO_ON_DEVICE(int64_t i) {
    return Min<uint64_t>(queries[by_item.order[i]], num_queries);
  });
  return device.Group(IndicesOf(owners, size), num_queries, IndicesOf(by_item.keys, size));
}

// Leaves the best of all slabs in the first one's heaps.
template <class A, class Device>
void MergeSlabs(Device& device, const Search<A>& search) {
  constexpr int64_t kAtOnce = 16;
  const int64_t slabs = search.slabs.count;
  for (int64_t step = 1; step < slabs; step *= kAtOnce) {
    device.ForEachCell(search.queries.rows, CeilDiv(slabs, step * kAtOnce),
                       [=] TSO_ON_DEVICE(int64_t query, int64_t group) {
                         const int64_t first = group * step * kAtOnce,
                                       end = Min(first + step * kAtOnce, slabs);
                         for (int64_t slab = first + step; slab < end; slab += step) {
                           const Scored<A>* others = search.Best(slab, query).heap;
                           for (int64_t i = 0; i < search.k; ++i)
                             search.Best(first, query).Offer(others[i]);
                         }
                       });
  }
}

template <class A, class Device>
void TopK(Device& device, const TopKArgs& args) {
  constexpr int64_t kMinSlab = 1024, kItemsPerKept = 32;
  const Block<const A> queries = BlockOf<A>(args.queries), items = BlockOf<A>(args.items);
  const int64_t count = queries.rows, wanted = args.scores.cols;
  const int64_t k = Max<int64_t>(Min(wanted, items.rows), 1);
  const int64_t most_slabs = items.rows / Max(kMinSlab, kItemsPerKept * k);
  const int64_t slabs = Max<int64_t>(Min(SlabsWanted(device, count), most_slabs), 1);
  const Search<A> search{
      queries,
      items,
      {items.rows, slabs},
      k,
      ExcludedItems(device, args),
      Tabulate<Scored<A>>(device, slabs * count * k,
                          [] TSO_ON_DEVICE(int64_t) { return Scored<A>{-A(INFINITY), kNoItem}; }),
      Tabulate<uint32_t>(device, slabs * count, [] TSO_ON_DEVICE(int64_t) { return kNoItem; })};
  SearchSlabs(device, search);

  const uint32_t* nan_scores = search.nan_scores;
  device.Require(
      count * slabs,
      [=] TSO_ON_DEVICE(int64_t i) { return nan_scores[i % slabs * count + i / slabs] == kNoItem; },
      [=, &device](int64_t i) {
        return Message("the score of `queries[", i / slabs, "]` and `items[",
                       device.Fetch(nan_scores + i % slabs * count + i / slabs), "]` is NaN");
      });
  MergeSlabs(device, search);
  device.Confirm();

  const Block<A> scores = BlockOf<A>(args.scores);
  const Block<int64_t> indices{args.indices, count, wanted, wanted};
  device.ForEach(count, [=] TSO_ON_DEVICE(int64_t query) {
    BestItems<A> best = search.Best(0, query);
    for (int64_t place = wanted - 1; place >= 0; --place) {
      const Scored<A> next = place < k ? best.TakeWorst() : Scored<A>{-A(INFINITY), kNoItem};
      scores[query][place] = next.score;
      indices[query][place] = next.item == kNoItem ? -1 : int64_t{next.item};
    }
  });
}

template <class Device>
void Run(Device& device, const TopKArgs& args) {
  Visit<float, double>(args.items.dtype,
                       [&](auto element) { TopK<decltype(element)>(device, args); });
}

}  // namespace tso::engine
