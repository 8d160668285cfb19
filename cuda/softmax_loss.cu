// The softmax loss, a tile of logits at a time. A block of threads owns some queries and goes
// through a slab of the items, or for the items' gradient, the other way round.
#include "cc/engine/softmax_loss.h"
#include "cuda/scores.cuh"

namespace tso::cuda {
namespace {

template <class A>
__device__ bool IsRival(const Contest<A>& contest, int64_t query, int64_t item) {
  return contest.IdOf(item) != contest.IdOf(contest.targets[query]);
}

template <class A>
__device__ A GradOfLogit(const Contest<A>& contest, const ContestGrads<A>& grads, int64_t query,
                         int64_t item, A score) {
  if (item == contest.targets[query]) return grads.of_target_logits[query];
  if (!IsRival(contest, query, item)) return 0;
  return grads.grad[query] * std::exp(score - contest.LogQ(item) - grads.log_sums[query]);
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) LogSumsKernel(Contest<A> contest, A* out) {
  using Tile = ScoreTile<A>;
  __shared__ typename Tile::Shared shared;
  const int64_t first = int64_t{blockIdx.x} * Tile::kOwn, slab = blockIdx.y;
  const int64_t begin = contest.slabs.Begin(slab);
  WriteLogSums<A>(shared, contest.queries.Rows(first, Tile::kOwn),
                  contest.items.Rows(begin, contest.slabs.End(slab) - begin),
                  [&](int row, int64_t other, A score) {
                    const int64_t item = begin + other;
                    return IsRival(contest, first + row, item) ? score - contest.LogQ(item)
                                                               : -A(INFINITY);
                  },
                  {out + slab * contest.queries.rows + first, Tile::kOwn, 1, 1});
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads)
    QueryGradsKernel(Contest<A> contest, ContestGrads<A> grads) {
  using Tile = ScoreTile<A>;
  __shared__ typename Tile::Shared shared;
  const int64_t first = int64_t{blockIdx.x} * Tile::kOwn, slab = blockIdx.y;
  const int64_t end = contest.slabs.End(slab);
  for (int64_t item = contest.slabs.Begin(slab); item < end; item += Tile::kOthers) {
    const Block<const A> items = contest.items.Rows(item, Min<int64_t>(Tile::kOthers, end - item));
    Tile tile(shared, contest.queries.Rows(first, Tile::kOwn), items);
    tile.ForEachScore([&](int row, int other, A& score) {
      score = GradOfLogit(contest, grads, first + row, item + other, score);
    });
    tile.AddWeighted(shared, items,
                     grads.of_queries.Rows(slab * contest.queries.rows + first, tile.own));
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads)
    ItemGradsKernel(Contest<A> contest, ContestGrads<A> grads) {
  using Tile = ScoreTile<A>;
  __shared__ typename Tile::Shared shared;
  const int64_t first = int64_t{blockIdx.x} * Tile::kOwn, band = blockIdx.y;
  const int64_t end = contest.bands.End(band), own = band * contest.items.rows + first;
  for (int64_t query = contest.bands.Begin(band); query < end; query += Tile::kOthers) {
    const Block<const A> queries =
        contest.queries.Rows(query, Min<int64_t>(Tile::kOthers, end - query));
    Tile tile(shared, contest.items.Rows(first, Tile::kOwn), queries);
    tile.ForEachScore([&](int row, int other, A& score) {
      score = GradOfLogit(contest, grads, query + other, first + row, score);
    });
    tile.AddWeighted(shared, queries, grads.of_items.Rows(own, tile.own));
    if (contest.log_q) {
      tile.AddWeighted(shared, grads.minus_ones, grads.of_log_q.Rows(own, tile.own));
    }
  }
}

}  // namespace

template <class A>
void LogSumsOfRivals(Device& device, const Contest<A>& contest, A* out) {
  device.Launch(LogSumsKernel<A>, CeilDiv(contest.queries.rows, ScoreTile<A>::kOwn),
                contest.slabs.count, contest, out);
}

template <class A>
void AddContestGrads(Device& device, const Contest<A>& contest, const ContestGrads<A>& grads) {
  device.Launch(QueryGradsKernel<A>, CeilDiv(contest.queries.rows, ScoreTile<A>::kOwn),
                contest.slabs.count, contest, grads);
  device.Launch(ItemGradsKernel<A>, CeilDiv(contest.items.rows, ScoreTile<A>::kOwn),
                contest.bands.count, contest, grads);
}

const Implement<SoftmaxLossArgs> kSoftmaxLoss(engine::Run);
const Implement<SoftmaxLossGradArgs> kSoftmaxLossGrad(engine::Run);

}  // namespace tso::cuda
