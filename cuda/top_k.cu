// The search for the best items. A block of threads takes some queries through a slab of the items.
// All work out a tile of scores, and then one thread for each query keeps its heap.
#include "cc/engine/top_k.h"
#include "cuda/scores.cuh"

namespace tso::cuda {
namespace {

template <class A>
__global__ void __launch_bounds__(kBlockThreads) SearchKernel(Search<A> search) {
  using Tile = ScoreTile<A>;
  __shared__ typename Tile::Shared shared;
  const int64_t first = int64_t{blockIdx.x} * Tile::kOwn, slab = blockIdx.y;
  const int64_t end = search.slabs.End(slab);
  const int row = threadIdx.x;
  A bar = NAN;
  for (int64_t item = search.slabs.Begin(slab); item < end; item += Tile::kOthers) {
    Tile tile(shared, search.queries.Rows(first, Tile::kOwn),
              search.items.Rows(item, Min<int64_t>(Tile::kOthers, end - item)));
    tile.Publish(shared);
    for (int other = 0; row < tile.own && other < tile.others; ++other) {
      const A score = shared.scores[row][other];
      if (!(score <= bar)) bar = search.Offer(slab, first + row, item + other, score);
    }
  }
}

}  // namespace

int64_t SlabsWanted(Device&, int64_t queries) {
  constexpr int64_t kBlocksToFillAGpu = 1024;
  return CeilDiv(kBlocksToFillAGpu, Max<int64_t>(queries / ScoreTile<float>::kOwn, 1));
}

template <class A>
void SearchSlabs(Device& device, const Search<A>& search) {
  device.Launch(SearchKernel<A>, CeilDiv(search.queries.rows, ScoreTile<A>::kOwn),
                search.slabs.count, search);
}

const Implement<TopKArgs> kTopK(engine::Run);

}  // namespace tso::cuda
