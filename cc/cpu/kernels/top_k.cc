// The search for the best items. A task takes some queries through a slab of the items, a tile of
// scores at a time. Few scores pass their query's bar, so nearly all the time goes to the product.
#include "cc/engine/top_k.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/top_k.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {

template <class A>
void SearchSlabs(Device& device, const Search<A>& search) {
  const int64_t tiles = CeilDiv(search.queries.rows, kTileQueries);
  const auto rooms = device.AllocatePerWorker<A>(kTileQueries * search.queries.cols);
  device.RunTasks(search.slabs.count * tiles, [&](int worker, int64_t task) HWY_ATTR {
    const Tag<A> d;
    const int64_t slab = task / tiles, end = search.slabs.End(slab);
    const int64_t first_query = task % tiles * kTileQueries;
    const Block<const A> queries = search.queries.Rows(first_query, kTileQueries);
    const Block<const A> lanes = InLanes(queries, rooms[worker]);
    HWY_ALIGN A bars[kTileQueries];
    for (int64_t q = 0; q < kTileQueries; ++q) bars[q] = q < queries.rows ? NAN : INFINITY;

    for (int64_t first = search.slabs.Begin(slab); first < end; first += kTileKeys) {
      ScoreTile<A> tile(search.items.Rows(first, Min(kTileKeys, end - first)), lanes);
      for (int64_t lane = 0; lane < tile.lanes(); lane += kLanes<A>) {
        for (int64_t i = 0; i < tile.keys(); ++i) {
          if (hn::AllTrue(d, hn::Le(tile.At(i, lane), hn::Load(d, bars + lane)))) continue;
          for (int64_t q = lane; q < Min(lane + kLanes<A>, queries.rows); ++q) {
            if (tile[i][q] <= bars[q]) continue;
            bars[q] = search.Offer(slab, first_query + q, first + i, tile[i][q]);
          }
        }
      }
    }
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

// Each slab must find its own bars, so there are only enough to keep the threads busy.
int64_t SlabsWanted(Device& device, int64_t queries) {
  return CeilDiv(2 * device.workers(), Max<int64_t>(queries / HWY_NAMESPACE::kTileQueries, 1));
}

template <class A>
void SearchSlabs(Device& device, const Search<A>& search) {
  TSO_DISPATCH(SearchSlabs<A>)(device, search);
}

const Implement<TopKArgs> kTopK(engine::Run);

}  // namespace tso::cpu
#endif
