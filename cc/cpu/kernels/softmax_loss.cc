// The softmax loss, a tile of logits at a time. Forward, a task takes some queries through a slab
// of the items. Backward, it takes a band of the queries and a slab, and works the logits out
// again.
#include "cc/engine/softmax_loss.h"
#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/softmax_loss.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

// The queries of one tile.
template <class A>
class Contestants {
 public:
  HWY_INLINE Contestants(const Contest<A>& contest, int64_t first, int64_t count, A* room)
      : contest_(contest),
        first_(first),
        rows_(contest.queries.Rows(first, count)),
        lanes_(InLanes(rows_, room)) {
    for (int64_t q = 0; q < kTileQueries; ++q) {
      target_ids_[q] = contest.IdOf(contest.targets[first + Min(q, rows_.rows - 1)]);
    }
  }

  HWY_INLINE int64_t first() const { return first_; }
  HWY_INLINE Block<const A> rows() const { return rows_; }
  HWY_INLINE Block<const A> lanes() const { return lanes_; }

  // Calls `visit(lane)` for each query of which the item is no rival. That is rare.
  template <class Visitor>
  HWY_INLINE void ForEachAlly(int64_t item, Visitor visit) const {
    const Tag<int64_t> d;
    const int64_t id = contest_.IdOf(item);
    auto any = hn::MaskFalse(d);
    for (int64_t q = 0; q < kTileQueries; q += kLanes<int64_t>) {
      any = hn::Or(any, hn::Eq(hn::LoadU(d, target_ids_ + q), hn::Set(d, id)));
    }
    if (hn::AllFalse(d, any)) return;
    for (int64_t q = 0; q < rows_.rows; ++q) {
      if (target_ids_[q] == id) visit(q);
    }
  }

 private:
  const Contest<A>& contest_;
  int64_t first_;
  Block<const A> rows_, lanes_;
  int64_t target_ids_[kTileQueries];
};

template <class A>
HWY_INLINE void AddGradsOfTile(const Contest<A>& contest, const ContestGrads<A>& grads,
                               const Contestants<A>& queries, int64_t band, int64_t slab,
                               int64_t first_item, int64_t num_items) {
  const Block<const A> items = contest.items.Rows(first_item, num_items);
  const int64_t first = queries.first(), count = queries.rows().rows;
  ScoreTile<A> tile(items, queries.lanes());
  for (int64_t lane = 0; lane < count; lane += kLanes<A>) {
    const Vec<A> log_sum = LoadWide(grads.log_sums + first + lane, count - lane);
    const Vec<A> grad = LoadWide(grads.grad + first + lane, count - lane);
    for (int64_t i = 0; i < num_items; ++i) {
      const Vec<A> logit = tile.At(i, lane) - hn::Set(Tag<A>(), contest.LogQ(first_item + i));
      tile.Set(i, lane, grad * Exp<A>(logit - log_sum));
    }
  }
  for (int64_t i = 0; i < num_items; ++i) {
    queries.ForEachAlly(first_item + i, [&](int64_t q) {
      const bool is_target = contest.targets[first + q] == first_item + i;
      tile[i][q] = is_target ? grads.of_target_logits[first + q] : 0;
    });
  }
  const int64_t own_items = band * contest.items.rows + first_item;
  tile.AddToQueries(items, grads.of_queries.Rows(slab * contest.queries.rows + first, count));
  tile.AddToKeys(queries.rows(), grads.of_items.Rows(own_items, num_items));
  tile.AddToKeys(grads.minus_ones.Rows(first, count), grads.of_log_q.Rows(own_items, num_items));
}

}  // namespace

template <class A>
void LogSumsOfRivals(Device& device, const Contest<A>& contest, A* out) {
  const int64_t count = contest.queries.rows, tiles = CeilDiv(count, kTileQueries);
  const auto rooms = device.AllocatePerWorker<A>(kTileQueries * contest.queries.cols);
  device.RunTasks(contest.slabs.count * tiles, [&](int worker, int64_t task) HWY_ATTR {
    const int64_t slab = task / tiles, end = contest.slabs.End(slab);
    const Contestants<A> queries(contest, task % tiles * kTileQueries, kTileQueries, rooms[worker]);
    RunningSoftmax<A> softmax;
    for (int64_t first = contest.slabs.Begin(slab); first < end; first += kTileKeys) {
      ScoreTile<A> tile(contest.items.Rows(first, Min(kTileKeys, end - first)), queries.lanes());
      if (contest.log_q) {
        tile.Transform([&](int64_t i, int64_t, Vec<A> score) HWY_ATTR {
          return score - hn::Set(Tag<A>(), contest.log_q[first + i]);
        });
      }
      for (int64_t i = 0; i < tile.keys(); ++i) {
        queries.ForEachAlly(first + i, [&](int64_t q) { tile[i][q] = -A(INFINITY); });
      }
      softmax.Absorb(tile);
    }
    for (int64_t q = 0; q < queries.rows().rows; ++q) {
      out[slab * count + queries.first() + q] = softmax.LogSum(q);
    }
  });
}

template <class A>
void AddContestGrads(Device& device, const Contest<A>& contest, const ContestGrads<A>& grads) {
  // These items and their gradient stay in the second cache while all the queries pass.
  constexpr int64_t kStretch = 10 * kTileKeys;
  const Cuts bands = contest.bands, slabs = contest.slabs;
  const auto rooms = device.AllocatePerWorker<A>(kTileQueries * contest.queries.cols);
  device.RunTasks(bands.count * slabs.count, [&](int worker, int64_t task) HWY_ATTR {
    const int64_t band = task / slabs.count, slab = task % slabs.count;
    for (int64_t begin = slabs.Begin(slab); begin < slabs.End(slab); begin += kStretch) {
      const int64_t end = Min(begin + kStretch, slabs.End(slab));
      for (int64_t first = bands.Begin(band); first < bands.End(band); first += kTileQueries) {
        const Contestants<A> queries(contest, first, Min(kTileQueries, bands.End(band) - first),
                                     rooms[worker]);
        for (int64_t item = begin; item < end; item += kTileKeys) {
          AddGradsOfTile(contest, grads, queries, band, slab, item, Min(kTileKeys, end - item));
        }
      }
    }
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

template <class A>
void LogSumsOfRivals(Device& device, const Contest<A>& contest, A* out) {
  TSO_DISPATCH(LogSumsOfRivals<A>)(device, contest, out);
}

template <class A>
void AddContestGrads(Device& device, const Contest<A>& contest, const ContestGrads<A>& grads) {
  TSO_DISPATCH(AddContestGrads<A>)(device, contest, grads);
}

const Implement<SoftmaxLossArgs> kSoftmaxLoss(engine::Run);
const Implement<SoftmaxLossGradArgs> kSoftmaxLossGrad(engine::Run);

}  // namespace tso::cpu
#endif
