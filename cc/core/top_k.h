// The items with the highest dot products. Floats are all float32 or all float64.
#pragma once

#include <cmath>

#include "cc/core/block.h"
#include "cc/core/runs.h"

namespace tso {

struct TopKArgs {
  ConstMatrix queries, items;
  Indices excluded_for, excluded;  // Pairs of a query and an item, which may be -1.
  Matrix scores;
  int64_t* indices;
};

// As an item, it loses every tie.
inline constexpr uint32_t kNoItem = UINT32_MAX;

template <class A>
struct Scored {
  A score;
  uint32_t item;

  TSO_HOST_DEVICE bool Beats(Scored other) const {
    return score > other.score || (score == other.score && item < other.item);
  }
};

// The best so far, as a heap with the worst of them first.
template <class A>
struct BestItems {
  Scored<A>* heap;
  int64_t size;

  TSO_HOST_DEVICE void Offer(Scored<A> offered) const {
    if (offered.Beats(heap[0])) ReplaceWorst(offered);
  }

  TSO_HOST_DEVICE Scored<A> TakeWorst() {
    const Scored<A> worst = heap[0];
    ReplaceWorst(heap[--size]);
    return worst;
  }

  TSO_HOST_DEVICE void ReplaceWorst(Scored<A> entry) const {
    int64_t hole = 0;
    for (int64_t child = 1; child < size; child = 2 * hole + 1) {
      child += child + 1 < size && heap[child].Beats(heap[child + 1]);
      if (heap[child].Beats(entry)) break;
      heap[hole] = heap[child];
      hole = child;
    }
    heap[hole] = entry;
  }
};

// Each slab of the items is searched by itself, in rising order.
template <class A>
struct Search {
  Block<const A> queries, items;
  Cuts slabs;
  int64_t k;
  Groups excluded;       // Each query's, in rising order.
  Scored<A>* heaps;      // For each slab and query.
  uint32_t* nan_scores;  // For each slab and query, the first item that scores NaN.

  TSO_HOST_DEVICE BestItems<A> Best(int64_t slab, int64_t query) const {
    return {heaps + (slab * queries.rows + query) * k, k};
  }

  // A later item matters unless `score <= bar`, so the bar is NaN while there is room.
  TSO_HOST_DEVICE A Bar(int64_t slab, int64_t query) const {
    const Scored<A> worst = Best(slab, query).heap[0];
    return worst.item == kNoItem ? A(NAN) : worst.score;
  }

  // Returns the new bar.
  TSO_HOST_DEVICE A Offer(int64_t slab, int64_t query, uint32_t item, A score) const {
    if (score != score) {
      uint32_t& first = nan_scores[slab * queries.rows + query];
      first = Min(first, item);
    } else if (!IsExcluded(query, item)) {
      Best(slab, query).Offer({score, item});
    }
    return Bar(slab, query);
  }

  TSO_HOST_DEVICE bool IsExcluded(int64_t query, uint32_t item) const {
    if (excluded.runs.max_entries == 0 || excluded.runs.Length(query) == 0) return false;
    const Runs own{excluded.values + excluded.runs.starts[query], excluded.runs.Length(query)};
    return own.starts[own.Find(item)] == item;
  }
};

}  // namespace tso
