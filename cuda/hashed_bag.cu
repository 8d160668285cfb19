// Pooling hashed vectors.
#include "cc/engine/hashed_bag.h"
#include "cuda/pool.cuh"
#include "cuda/reduce.cuh"

namespace tso::cuda {
namespace {

template <class T, int kSize>
struct BagSumFold : PackFold<T, kSize, SumReducer> {
  PoolReader<T> reader;
  const void* weights;

  __device__ Pack<Accum<T>, kSize> Load(int64_t, int64_t i, int64_t col) const {
    const uint32_t slot = reader.Slot(i, col);
    if (slot == kNoSlot) return this->Identity();
    return this->Weighted(reader.template Values<kSize>(slot, col), weights, i);
  }
};

template <class T>
struct StoreBagSum {
  const Accum<T>* divisors;
  Matrix out;

  template <class State>
  __device__ void operator()(int64_t bag, int64_t col, const State& sums) const {
    StoreQuotient(sums, divisors ? divisors[bag] : 1, out.Row<T>(bag) + col);
  }
};

template <class T, int kSize>
struct BagMaxFold {
  static constexpr int kPackSize = kSize;
  using Values = Pack<Accum<T>, kSize>;
  using Slots = Pack<uint32_t, kSize>;

  struct State {
    Values bests;
    Slots winners;
  };

  PoolReader<T> reader;

  __device__ State Identity() const { return {Values::Filled(0), Slots::Filled(kNoSlot)}; }

  __device__ State Load(int64_t, int64_t i, int64_t col) const {
    const uint32_t slot = reader.Slot(i, col);
    if (slot == kNoSlot) return Identity();
    return {reader.template Values<kSize>(slot, col), Slots::Filled(slot)};
  }

  __device__ void Merge(State& state, const State& later) const {
    for (int i = 0; i < kSize; ++i) {
      if (later.winners[i] == kNoSlot) continue;
      if (state.winners[i] == kNoSlot || MaxReducer::Beats(later.bests[i], state.bests[i])) {
        state.bests[i] = later.bests[i];
        state.winners[i] = later.winners[i];
      }
    }
  }
};

template <class T, int kSize>
struct StoreBagMax {
  PoolLayout layout;
  Matrix out;
  int64_t* max_indices;

  __device__ void operator()(int64_t bag, int64_t col,
                             const typename BagMaxFold<T, kSize>::State& state) const {
    StoreNarrow(state.bests, out.Row<T>(bag) + col);
#pragma unroll
    for (int i = 0; i < kSize; ++i)
      max_indices[bag * out.cols + col + i] = layout.Position(state.winners[i], col + i);
  }
};

}  // namespace

void SumBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags,
             const void* divisors) {
  VisitPool(args.pool, args.out, [&](auto element, auto size) {
    using T = decltype(element);
    ReduceRuns(device, bags, args.out.cols,
               BagSumFold<T, decltype(size)::value>{
                   {}, {args.bags.ids, args.layout, pool}, args.bags.weights},
               StoreBagSum<T>{static_cast<const Accum<T>*>(divisors), args.out});
  });
}

void MaxBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags) {
  VisitPool(args.pool, args.out, [&](auto element, auto size) {
    using T = decltype(element);
    constexpr int kSize = decltype(size)::value;
    ReduceRuns(device, bags, args.out.cols,
               BagMaxFold<T, kSize>{{args.bags.ids, args.layout, pool}},
               StoreBagMax<T, kSize>{args.layout, args.out, args.max_indices});
  });
}

const Implement<PoolBagsArgs> kPoolBags(engine::Run);
const Implement<BagSizesArgs> kBagSizes(engine::Run);
const Implement<PoolPositionsArgs> kPoolPositions(engine::Run);

}  // namespace tso::cuda
