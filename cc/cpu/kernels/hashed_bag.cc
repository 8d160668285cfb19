// Pools the vectors that ids hash to, by sum or by max. A bag is one run, whose ids are hashed a
// window at a time. Threads share the runs, and a long run is cut into fixed chunks, as reduce-
// inl.h describes.
#include "cc/engine/hashed_bag.h"
#include "cc/cpu/device.h"
#include "cc/cpu/kernels/direct.h"
#include "cc/cpu/kernels/shared_kernels.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/hashed_bag.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/reduce-inl.h"
#include "cc/cpu/kernels/slots-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

template <class T>
class SumFold {
 public:
  using A = Accum<T>;

  static int64_t StateSize(int64_t dim) { return dim; }

  SumFold(const PoolBagsArgs& args, const PoolRows& pool, uint32_t* buffer)
      : args_(args), pool_(pool), window_(args.bags.ids, args.layout, buffer) {}

  HWY_NOINLINE void operator()(int64_t, int64_t begin, int64_t end, A* sums) {
    const Tag<T> d;
    const A* weights = static_cast<const A*>(args_.bags.weights);
    bool fresh = true;
    do {
      const SlotWindow::Ids ids = window_.Take(begin, end);
      ForEachPiece<8, T>(args_.layout, pool_, [&](const auto piece) HWY_ATTR {
        constexpr int kVectors = decltype(piece)::kVectors;
        Vec<T> totals[kVectors];
        for (int v = 0; v < kVectors; ++v) {
          totals[v] = fresh ? hn::Zero(d) : LoadWide(sums + piece.Col(v), piece.count);
        }
        const auto add_ids = [&](auto scale) HWY_ATTR {
          for (int64_t k = 0; k < ids.count; ++k) {
            piece.Prefetch(ids.slots + k);
            for (int v = 0; v < kVectors; ++v)
              totals[v] += scale(k, piece.Values(ids.slots + k, v));
          }
        };
        if (weights) {
          add_ids([&](int64_t k, Vec<T> values)
                      HWY_ATTR { return hn::Set(d, weights[ids.positions[k]]) * values; });
        } else {
          add_ids([](int64_t, Vec<T> values) HWY_ATTR { return values; });
        }
        for (int v = 0; v < kVectors; ++v) StoreNarrow(totals[v], sums + piece.Col(v), piece.count);
      });
      fresh = false;
    } while (begin < end);
  }

  void Merge(const A* later, A* sums) const { AddRow(later, sums, args_.layout.dim); }

 private:
  const PoolBagsArgs& args_;
  const PoolRows& pool_;
  SlotWindow window_;
};

// The state is the best values, then the bits of the slots that they came from.
template <class T>
class MaxFold {
 public:
  using A = Accum<T>;

  static int64_t StateSize(int64_t dim) { return 2 * dim; }
  static uint32_t SlotIn(A bits) { return BitCast<typename Format<A>::Bits>(bits); }

  MaxFold(const PoolBagsArgs& args, const PoolRows& pool, uint32_t* buffer)
      : args_(args), pool_(pool), window_(args.bags.ids, args.layout, buffer) {}

  HWY_NOINLINE void operator()(int64_t, int64_t begin, int64_t end, A* bests) {
    const Tag<T> d;
    A* winners = bests + args_.layout.dim;
    bool fresh = true;
    while (begin < end) {
      const SlotWindow::Ids ids = window_.Take(begin, end);
      if (ids.count == 0) continue;
      ForEachPiece<1, T>(args_.layout, pool_, [&](const auto piece) HWY_ATTR {
        Vec<T> best = fresh ? piece.Values(ids.slots) : LoadWide(bests + piece.first, piece.count);
        Vec<T> winner = fresh ? hn::BitCast(d, piece.Slots(ids.slots))
                              : LoadWide(winners + piece.first, piece.count);
        for (int64_t k = fresh; k < ids.count; ++k) {
          const uint32_t* slots = ids.slots + k;
          piece.Prefetch(slots);
          const Vec<T> values = piece.Values(slots);
          const auto wins = Beats(MaxReducer{}, values, best);
          best = hn::IfThenElse(wins, values, best);
          winner = hn::IfThenElse(wins, hn::BitCast(d, piece.Slots(slots)), winner);
        }
        StoreNarrow(best, bests + piece.first, piece.count);
        StoreNarrow(winner, winners + piece.first, piece.count);
      });
      fresh = false;
    }
    if (fresh) {
      std::fill_n(bests, args_.layout.dim, A(0));
      std::fill_n(winners, args_.layout.dim, BitCast<A>(typename Format<A>::Bits{kNoSlot}));
    }
  }

  void Merge(const A* later, A* bests) const {
    const int64_t dim = args_.layout.dim;
    for (int64_t col = 0; col < dim; ++col) {
      if (SlotIn(later[dim + col]) == kNoSlot) continue;
      if (SlotIn(bests[dim + col]) == kNoSlot || MaxReducer::Beats(later[col], bests[col])) {
        bests[col] = later[col];
        bests[dim + col] = later[dim + col];
      }
    }
  }

 private:
  const PoolBagsArgs& args_;
  const PoolRows& pool_;
  SlotWindow window_;
};

template <class T, class Fold, class Finish>
void ReduceBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags,
                Finish finish) {
  const auto buffers = device.AllocatePerWorker<uint32_t>(SlotWindow::BufferSize(args.layout));
  ReduceRuns<Accum<T>>(
      device, bags, Fold::StateSize(args.layout.dim),
      [&](int worker) HWY_ATTR { return Fold(args, pool, buffers[worker]); }, finish);
}

}  // namespace

void SumBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags,
             const void* divisors) {
  VisitFloat(args.pool.dtype, [&](auto element) {
    using T = decltype(element);
    using A = Accum<T>;
    ReduceBags<T, SumFold<T>>(device, args, pool, bags, [&](int64_t bag, A* sums) HWY_ATTR {
      const A divisor = divisors ? static_cast<const A*>(divisors)[bag] : 1;
      StoreQuotient(sums, divisor, args.out.Row<T>(bag), args.out.cols);
    });
  });
}

void MaxBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags) {
  VisitFloat(args.pool.dtype, [&](auto element) {
    using T = decltype(element);
    const int64_t dim = args.layout.dim, block = args.layout.block;
    ReduceBags<T, MaxFold<T>>(device, args, pool, bags, [&](int64_t bag, Accum<T>* bests) HWY_ATTR {
      ConvertRow(bests, args.out.Row<T>(bag), dim);
      // PoolLayout::Position, without its division.
      for (int64_t col = 0, lane = 0; col < dim; ++col, lane = lane + 1 == block ? 0 : lane + 1) {
        const uint32_t slot = MaxFold<T>::SlotIn(bests[dim + col]);
        args.max_indices[bag * dim + col] = slot == kNoSlot ? -1 : slot * block + lane;
      }
    });
  });
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void SumBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags,
             const void* divisors) {
  TSO_DISPATCH(SumBags)(device, args, pool, bags, divisors);
}

void MaxBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags) {
  TSO_DISPATCH(MaxBags)(device, args, pool, bags);
}

void PoolBags(Device& device, const PoolBagsArgs& args) {
  CollectionTable table{args.layout.hash, false, args.out.cols, args.shards};
  if (table.shards.empty()) table.shards = {{args.pool.data, 0}};
  if (!PoolDirectly(device, args.bags, table, /*bits=*/0, args.out)) engine::Run(device, args);
}

const Implement<PoolBagsArgs> kPoolBags(PoolBags);
const Implement<BagSizesArgs> kBagSizes(engine::Run);
const Implement<PoolPositionsArgs> kPoolPositions(engine::Run);

}  // namespace tso::cpu
#endif
