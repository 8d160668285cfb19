// Pools the vectors that ids hash to, by sum or by max. A bag is one run. A team of threads takes
// each run, a pack of columns to a thread, as reduce.cuh describes.
#include "cc/engine/hashed_bag.h"
#include "cuda/pool.cuh"
#include "cuda/reduce.cuh"
#include "cuda/shared_kernels.cuh"

namespace tso::cuda {
namespace {

// Padding reads the pool's first row and drops it, which spares the loads a branch.
template <class T, int kSize>
struct IdEntry {
  int64_t id;
  uint32_t slot;
  const T* address;
  Pack<T, kSize> values;

  __device__ void Locate(const PoolReader<T>& reader, int64_t col) {
    slot = reader.Slot(id, col);
    address = reader.Address(slot == kNoSlot ? 0 : slot, col);
  }
};

template <class T, int kSize>
struct BagSumFold : PackFold<T, kSize, SumReducer> {
  struct Entry : IdEntry<T, kSize> {
    Accum<T> weight;
  };

  PoolReader<T> reader;
  const void* weights;

  __device__ bool Reaches(int64_t, int64_t) const { return reader.layout.hash.rows() > 0; }

  __device__ void Index(Entry& e, int64_t, int64_t i) const {
    e.id = reader.ids.values[i];
    e.weight = this->Weight(weights, i);
  }
  __device__ void Locate(Entry& e, int64_t col) const { e.Locate(reader, col); }
  __device__ void Load(Entry& e, int64_t, int64_t) const { e.values = LoadPack<kSize>(e.address); }
  __device__ void Add(Pack<Accum<T>, kSize>& state, const Entry& e, int64_t, int64_t) const {
    for (int i = 0; i < kSize; ++i)
      state[i] += e.slot == kNoSlot ? 0 : Widen(e.values[i]) * e.weight;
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
struct BagMaxFold : Stages {
  static constexpr int kPackSize = kSize, kBlocksPerSm = kSize > 4 ? 2 : 3;
  using Entry = IdEntry<T, kSize>;
  using Values = Pack<Accum<T>, kSize>;
  using Slots = Pack<uint32_t, kSize>;

  struct State {
    Values bests;
    Slots winners;
  };

  PoolReader<T> reader;

  __device__ State Identity() const { return {Values::Filled(0), Slots::Filled(kNoSlot)}; }

  __device__ bool Reaches(int64_t, int64_t) const { return reader.layout.hash.rows() > 0; }

  __device__ void Index(Entry& e, int64_t, int64_t i) const { e.id = reader.ids.values[i]; }
  __device__ void Locate(Entry& e, int64_t col) const { e.Locate(reader, col); }
  __device__ void Load(Entry& e, int64_t, int64_t) const { e.values = LoadPack<kSize>(e.address); }
  __device__ void Add(State& state, const Entry& e, int64_t, int64_t) const {
    Merge(state, {Widened(e.values), Slots::Filled(e.slot)});
  }

  __device__ void Merge(State& state, const State& later) const {
    for (int i = 0; i < kSize; ++i) {
      const bool wins =
          (later.winners[i] != kNoSlot) &
          ((state.winners[i] == kNoSlot) | MaxReducer::Beats(later.bests[i], state.bests[i]));
      state.bests[i] = wins ? later.bests[i] : state.bests[i];
      state.winners[i] = wins ? later.winners[i] : state.winners[i];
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
               BagMaxFold<T, kSize>{{}, {args.bags.ids, args.layout, pool}},
               StoreBagMax<T, kSize>{args.layout, args.out, args.max_indices});
  });
}

const Implement<PoolBagsArgs> kPoolBags(engine::Run);
const Implement<BagSizesArgs> kBagSizes(engine::Run);
const Implement<PoolPositionsArgs> kPoolPositions(engine::Run);

}  // namespace tso::cuda
