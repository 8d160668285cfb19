// The hashed bag's gradients. A device supplies SumIntoPool and DotIds, and may have its own
// BlockSlots.
#pragma once

#include "cc/engine/hashed_bag.h"

namespace tso::engine {

// How much of its bag's gradient each id takes, or null if all take the whole of it.
template <class A, class Device>
const A* IdScales(Device& device, const Bags& bags, const Runs& runs, const uint32_t* bag_of) {
  const A* weights = static_cast<const A*>(bags.weights);
  const A* divisors = BagDivisors<A>(device, bags, runs);
  if (!divisors) return weights;
  return Tabulate<A>(device, runs.max_entries, [=] TSO_ON_DEVICE(int64_t i) {
    const A divisor = divisors[bag_of[i]];
    return divisor == 0 ? A(0) : (weights ? weights[i] : A(1)) / divisor;
  });
}

// `grad` with one block to a row. A last block that `dim` cuts short is filled with zeros.
template <class T, class Device>
ConstMatrix AsBlocks(Device& device, ConstMatrix grad, const PoolLayout& layout) {
  const int64_t width = layout.BlocksPerId() * layout.block;
  const void* data = grad.data;
  if (width != grad.cols) {
    data = Tabulate<T>(device, grad.rows * width, [=] TSO_ON_DEVICE(int64_t cell) {
      return cell % width < grad.cols ? grad.Row<T>(cell / width)[cell % width] : T{};
    });
  }
  return {data, grad.dtype, grad.rows * layout.BlocksPerId(), layout.block};
}

// Splits the number of a hash. Plain tables, with their one block, are spared the division.
struct IdAndBlock {
  uint32_t id, block;

  TSO_HOST_DEVICE IdAndBlock(uint32_t entry, uint32_t blocks)
      : id(blocks > 1 ? entry / blocks : entry), block(entry - id * blocks) {}
};

// The pool row of each block of `count` ids from `first` on. Padding gets the row past the last.
template <class Device>
Indices BlockSlots(Device& device, BagIds ids, PoolLayout layout, int64_t first, int64_t count) {
  const uint32_t blocks = layout.BlocksPerId();
  const int64_t size = count * blocks;
  const uint32_t* slots = Tabulate<uint32_t>(device, size, [=] TSO_ON_DEVICE(uint32_t entry) {
    const auto [id, block] = IdAndBlock(entry, blocks);
    const int64_t i = first + id;
    return ids.IsPadding(i) ? layout.hash.rows() : layout.hash(ids.values[i], block);
  });
  return IndicesOf(slots, size);
}

// The blocks of gradient that `groups`, made from BlockSlots, bring to each pool row.
template <class A, class Device>
Gather GatherBlocks(Device& device, const IdGrads& grads, ConstMatrix grad_blocks, Groups groups,
                    int64_t first) {
  const uint32_t blocks = grads.layout.BlocksPerId();
  const uint32_t* bag_of = grads.bag_of + first;
  const uint32_t* order = groups.values;
  const int64_t size = groups.runs.max_entries;
  Gather gather{groups.runs, nullptr, grad_blocks};
  gather.rows = Tabulate<uint32_t>(device, size, [=] TSO_ON_DEVICE(int64_t e) {
    const auto [id, block] = IdAndBlock(order[e], blocks);
    return bag_of[id] * blocks + block;
  });
  if (const A* scales = static_cast<const A*>(grads.scales)) {
    gather.weights = Tabulate<A>(device, size, [=] TSO_ON_DEVICE(int64_t e) {
      return scales[first + IdAndBlock(order[e], blocks).id];
    });
  }
  return gather;
}

template <class Device>
Matrix AllocateGroupRows(Device& device, const AllocateRows& allocate, SparseGroups groups) {
  const SparseRows result = allocate(groups.runs.count);
  device.ForEach(groups.runs.count,
                 [=] TSO_ON_DEVICE(int64_t run) { result.rows[run] = groups.Key(run); });
  return result.values;
}

template <class T, class Device>
void KeepTouchedRows(Device& device, DensePoolGrad dense, const PoolGradArgs& args) {
  const Selection touched = device.Select(
      args.layout.hash.rows(), [=] TSO_ON_DEVICE(int64_t row) { return dense.touched[row] != 0; });
  const SparseRows result = args.allocate(device.Confirm(touched.count));
  const int64_t count = result.values.rows, block = args.layout.block;
  const auto* sums = static_cast<const Accum<T>*>(dense.sums);
  device.ForEach(count, [=] TSO_ON_DEVICE(int64_t r) { result.rows[r] = touched.positions[r]; });
  device.ForEachCell(count, block, [=] TSO_ON_DEVICE(int64_t r, int64_t col) {
    result.values.Row<T>(r)[col] = Narrow<T>(sums[touched.positions[r] * block + col]);
  });
}

template <class T, class Device>
void PoolGrad(Device& device, const PoolGradArgs& args) {
  using A = Accum<T>;
  const PoolLayout& layout = args.layout;
  const Runs runs = LookupRuns(device, args.bags, args.layout.hash);
  const uint32_t* bag_of = device.RunOfEachEntry(runs);
  const IdGrads grads{args.bags.ids, layout, args.grad, bag_of,
                      IdScales<A>(device, args.bags, runs, bag_of)};
  const int64_t entries = runs.max_entries * layout.BlocksPerId();
  CheckLimit("the number of bags times the hashes per id", runs.count * layout.BlocksPerId());

  // Sorting needs a few words per hash. With more hashes than rows, a dense sum takes less.
  if (entries > 0 && entries >= 2 * int64_t{layout.hash.rows()}) {
    return KeepTouchedRows<T>(device, SumIntoPool(device, grads), args);
  }
  CheckLimit("the number of `ids` times the hashes per id", entries);
  const SparseGroups groups = GroupSparse(
      device, BlockSlots(device, grads.ids, layout, 0, runs.max_entries), layout.hash.rows());
  const Matrix values = AllocateGroupRows(device, args.allocate, groups);
  const ConstMatrix grad_blocks = AsBlocks<T>(device, args.grad, layout);
  device.Reduce(GatherBlocks<A>(device, grads, grad_blocks, {groups.runs, groups.order}, 0),
                Reduction::kSum, values);
}

template <class Device>
void Run(Device& device, const PoolGradArgs& args) {
  VisitFloat(args.grad.dtype, [&](auto element) { PoolGrad<decltype(element)>(device, args); });
}

// Each element of `grad` goes to one element of the pool. A first grouping finds the rows that
// won anything, and a second sums within them.
template <class Device>
void Run(Device& device, const MaxPoolGradArgs& args) {
  const Indices winners = args.max_indices;
  const int64_t size = winners.size, block = args.block, pool_rows = args.pool_rows;
  CheckLimit("the size of `max_indices`", size);
  RequireInRange(device, "max_indices", winners, -1, pool_rows * block);
  const uint32_t* slots = Tabulate<uint32_t>(device, size, [=] TSO_ON_DEVICE(int64_t i) {
    return winners[i] < 0 ? pool_rows : winners[i] / block;
  });
  const SparseGroups rows = GroupSparse(device, IndicesOf(slots, size), pool_rows);
  const int64_t cells = rows.runs.count * block;
  CheckLimit("the size of the pool's gradient", cells);
  const Matrix values = AllocateGroupRows(device, args.allocate, rows);
  if (cells == 0) return;

  const uint32_t* row_of = device.RunOfEachEntry(rows.runs);
  const uint32_t* cell_of = Tabulate<uint32_t>(device, size, [=] TSO_ON_DEVICE(int64_t e) {
    const int64_t winner = winners[rows.order[e]];
    return winner < 0 ? cells : row_of[e] * block + winner % block;
  });
  const Groups groups = device.Group(IndicesOf(cell_of, size), cells, IndicesOf(rows.order, size));
  device.Reduce({groups.runs, groups.values, {args.grad.data, args.grad.dtype, size, 1}},
                Reduction::kSum, {values.data, values.dtype, cells, 1});
}

template <class Device>
void Run(Device& device, const BagDotsArgs& args) {
  const Runs runs = LookupRuns(device, args.bags, args.layout.hash);
  device.Confirm();
  DotIds(device, args, PlacePool(device, args.pool, args.shards), device.RunOfEachEntry(runs));
}

}  // namespace tso::engine
