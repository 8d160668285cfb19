// The parts of the hashed bag's gradients that hash as they go. For the pool, a run is the hashes
// that hit one row. For the weights, a team of threads takes each id's dot product.
#include "cc/engine/hashed_bag_grad.h"

#include "cuda/pool.cuh"
#include "cuda/reduce.cuh"

namespace tso::cuda {
namespace {

// A team takes an id.
template <class T, int kSize>
__global__ void DotIdsKernel(Teams teams, PoolReader<T> reader, ConstMatrix grad,
                             const uint32_t* bag_of, Accum<T>* dots) {
  const int64_t i = teams.Task();
  const bool in_range = i < reader.ids.values.size;
  Accum<T> sum = 0;
  if (in_range && !reader.ids.IsPadding(i)) {
    const int64_t id = reader.ids.values[i], bag = bag_of[i];
    for (int64_t col = teams.FirstPack() * kSize; col < grad.cols; col += teams.size() * kSize) {
      const auto values = LoadPack<kSize>(reader.Address(reader.Slot(id, col), col));
      const auto upstream = LoadPack<kSize>(grad.Row<T>(bag) + col);
      for (int lane = 0; lane < kSize; ++lane)
        sum = std::fma(Widen(values[lane]), Widen(upstream[lane]), sum);
    }
  }
  sum = teams.Sum(sum);
  if (in_range && teams.FirstPack() == 0) dots[i] = sum;
}

template <class A>
struct AddToPool {
  Runs runs;
  Matrix sums;
  uint8_t* touched;

  template <int kSize>
  __device__ void operator()(int64_t row, int64_t col, const Pack<A, kSize>& part) const {
    if (runs.Length(row) == 0) return;
    auto total = LoadWide<kSize>(sums.Row<A>(row) + col);
    for (int i = 0; i < kSize; ++i) total[i] += part[i];
    StoreNarrow(total, sums.Row<A>(row) + col);
    if (col == 0) touched[row] = 1;
  }
};

// Sorts and sums a slab of ids at a time, so that scratch stays near the size of the pool.
template <class T>
DensePoolGrad SumSlabs(Device& device, const IdGrads& grads) {
  using A = Accum<T>;
  constexpr int64_t kMinHashes = 1 << 20, kMaxHashes = 1 << 30;
  const PoolLayout& layout = grads.layout;
  const int64_t rows = layout.hash.rows(), num_ids = grads.ids.values.size;
  const int64_t slab =
      Max<int64_t>(Min(Max(2 * rows, kMinHashes), kMaxHashes) / layout.BlocksPerId(), 1);
  const Matrix sums = MatrixOf(device.AllocateZeros<A>(rows * layout.block), rows, layout.block);
  uint8_t* touched = device.AllocateZeros<uint8_t>(rows);
  const ConstMatrix grad_blocks = engine::AsBlocks<T>(device, grads.grad, layout);

  for (int64_t first = 0; first < num_ids; first += slab) {
    const ScratchAllocator::Scope scope(device.scratch());
    const Indices slots =
        engine::BlockSlots(device, grads.ids, layout, first, Min(slab, num_ids - first));
    const Groups groups = device.Group(slots, rows, /*values=*/{});
    const Gather gather = engine::GatherBlocks<A>(device, grads, grad_blocks, groups, first);
    VisitPackSize<T>({layout.block}, {grad_blocks.data}, [&](auto size) {
      ReduceRuns(device, groups.runs, layout.block, RowFold<T, decltype(size)::value>{{}, gather},
                 AddToPool<A>{groups.runs, sums, touched});
    });
  }
  return {sums.data, touched};
}

}  // namespace

void DotIds(Device& device, const BagDotsArgs& args, const PoolRows& pool, const uint32_t* bag_of) {
  VisitPool(args.pool, args.grad, [&](auto element, auto size) {
    using T = decltype(element);
    constexpr int kSize = decltype(size)::value;
    const Teams teams(args.grad.cols / kSize);
    device.Launch(DotIdsKernel<T, kSize>, teams.BlocksFor(args.bags.ids.values.size), 1, teams,
                  PoolReader<T>{args.bags.ids, args.layout, pool}, args.grad, bag_of,
                  static_cast<Accum<T>*>(args.dots));
  });
}

DensePoolGrad SumIntoPool(Device& device, const IdGrads& grads) {
  DensePoolGrad result{};
  VisitFloat(grads.grad.dtype,
             [&](auto element) { result = SumSlabs<decltype(element)>(device, grads); });
  return result;
}

const Implement<PoolGradArgs> kPoolGrad(engine::Run);
const Implement<MaxPoolGradArgs> kMaxPoolGrad(engine::Run);
const Implement<BagDotsArgs> kBagDots(engine::Run);

}  // namespace tso::cuda
