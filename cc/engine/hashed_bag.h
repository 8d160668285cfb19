// The hashed bag's forward pass and details. A device supplies SumBags and MaxBags.
#pragma once

#include <cmath>

#include "cc/core/hashed_bag.h"
#include "cc/engine/steps.h"

namespace tso::engine {

template <class Device>
void RequireOffsets(Device& device, const Bags& bags) {
  const Indices offsets = bags.offsets;
  const int64_t num_ids = bags.ids.values.size;
  const auto offset_at = [=, &device](int64_t b) {
    return Message("`offsets[", b, "]` = ", Fetch(device, offsets, b));
  };
  RequireInRange(device, "offsets", offsets, 0, num_ids + 1);
  device.Require(
      offsets.size,
      [=] TSO_ON_DEVICE(int64_t b) { return b ? offsets[b] >= offsets[b - 1] : !offsets[0]; },
      [=](int64_t b) {
        return offset_at(b) + (b ? " is less than " + offset_at(b - 1) : " must be 0");
      });
  if (bags.combiner != Combiner::kSingle) return;
  device.Require(
      offsets.size,
      [=] TSO_ON_DEVICE(int64_t b) {
        return (b + 1 < offsets.size ? offsets[b + 1] : num_ids) == b + 1;
      },
      [=, &device](int64_t b) {
        const int64_t end = b + 1 < offsets.size ? Fetch(device, offsets, b + 1) : num_ids;
        return Message("combiner \"single\" needs exactly one id in each bag, but the bag at ",
                       offset_at(b), " holds ", end - b);
      });
}

// The bags as runs of ids. Offsets that fail their checks leave every id in the last bag, so the
// runs are safe to use before the checks are confirmed.
template <class Device>
Runs BagRuns(Device& device, const Bags& bags) {
  const int64_t num_ids = bags.ids.values.size;
  Check(bags.count > 0 || num_ids == 0, "`offsets` is empty, so the ", num_ids,
        " `ids` belong to no bag");
  if (bags.has_offsets) RequireOffsets(device, bags);
  const int64_t length = bags.count ? num_ids / bags.count : 0;
  const auto failed = device.Failed();
  const uint32_t* starts = Tabulate<uint32_t>(device, bags.count + 1, [=] TSO_ON_DEVICE(int64_t b) {
    if (b == bags.count) return num_ids;
    if (failed()) return int64_t{0};
    return bags.has_offsets ? bags.offsets[b] : b * length;
  });
  return {starts, bags.count, num_ids};
}

// The ids of a plain table must be its rows.
template <class Device>
void RequireRows(Device& device, BagIds ids, SlotHash hash) {
  if (hash.kind() != HashKind::kNone) return;
  if (!ids.has_padding) return RequireInRange(device, "ids", ids.values, 0, hash.rows());
  device.Require(
      ids.values.size,
      [=] TSO_ON_DEVICE(int64_t i) {
        return uint64_t(ids.values[i]) < hash.rows() || ids.IsPadding(i);
      },
      [=, &device](int64_t i) { return NotInRange(device, "ids", ids.values, i, 0, hash.rows()); });
}

template <class Device>
Runs LookupRuns(Device& device, const Bags& bags, SlotHash hash) {
  const Runs runs = BagRuns(device, bags);
  RequireRows(device, bags.ids, hash);
  return runs;
}

// Sums `term(i)` over each bag's ids, padding aside.
template <class A, class Device, class Term>
void SumOverBags(Device& device, BagIds ids, const Runs& runs, Term term, A* sums) {
  const int64_t size = ids.values.size;
  if (!ids.has_padding && term.IsOne()) {
    return device.ForEach(runs.count, [=] TSO_ON_DEVICE(int64_t b) { sums[b] = runs.Length(b); });
  }
  A* terms = Tabulate<A>(
      device, size, [=] TSO_ON_DEVICE(int64_t i) { return ids.IsPadding(i) ? A(0) : term(i); });
  device.Reduce({runs, Iota(device, size), MatrixOf(terms, size, 1)}, Reduction::kSum,
                MatrixOf(sums, runs.count, 1));
}

template <class A>
struct WeightTerm {
  const A* weights;
  bool squared;

  TSO_HOST_DEVICE bool IsOne() const { return !weights; }
  TSO_HOST_DEVICE A operator()(int64_t i) const {
    if (IsOne()) return 1;
    return squared ? weights[i] * weights[i] : weights[i];
  }
};

// What each bag's sum is divided by, or null if the combiner does not divide.
template <class A, class Device>
const A* BagDivisors(Device& device, const Bags& bags, const Runs& runs) {
  const bool root = bags.combiner == Combiner::kSqrtn;
  if (!root && bags.combiner != Combiner::kMean) return nullptr;
  A* divisors = device.scratch().template Allocate<A>(runs.count);
  SumOverBags(device, bags.ids, runs, WeightTerm<A>{static_cast<const A*>(bags.weights), root},
              divisors);
  if (root) {
    device.ForEach(runs.count,
                   [=] TSO_ON_DEVICE(int64_t b) { divisors[b] = std::sqrt(divisors[b]); });
  }
  return divisors;
}

template <class Device>
PoolRows PlacePool(Device& device, ConstMatrix pool, const std::vector<Shard>& shards) {
  if (shards.empty()) return {pool, nullptr, 0};
  return {pool, device.Upload(shards), int(shards.size())};
}

template <class Device>
void Run(Device& device, const PoolBagsArgs& args) {
  const Runs runs = LookupRuns(device, args.bags, args.layout.hash);
  device.ConfirmWhile([&] {
    const PoolRows pool = PlacePool(device, args.pool, args.shards);
    if (args.bags.combiner == Combiner::kMax) return MaxBags(device, args, pool, runs);
    VisitFloat(args.pool.dtype, [&](auto element) {
      SumBags(device, args, pool, runs,
              BagDivisors<Accum<decltype(element)>>(device, args.bags, runs));
    });
  });
}

template <class Device>
void Run(Device& device, const BagSizesArgs& args) {
  const Runs runs = BagRuns(device, args.bags);
  device.Confirm();
  const uint32_t* bag_of = device.RunOfEachEntry(runs);
  int64_t* offset2bag = args.offset2bag;
  device.ForEach(runs.max_entries, [=] TSO_ON_DEVICE(int64_t i) { offset2bag[i] = bag_of[i]; });
  SumOverBags(device, args.bags.ids, runs, WeightTerm<int64_t>{nullptr, false}, args.bag_size);
}

template <class Device>
void Run(Device& device, const PoolPositionsArgs& args) {
  RequireRows(device, args.ids, args.layout.hash);
  device.Confirm();
  device.ForEach(args.ids.values.size * args.layout.dim, [=] TSO_ON_DEVICE(int64_t cell) {
    const PoolLayout& layout = args.layout;
    const int64_t i = cell / layout.dim, col = cell % layout.dim;
    const uint32_t slot =
        args.ids.IsPadding(i) ? kNoSlot : layout.hash(args.ids.values[i], col / layout.block);
    args.positions[cell] = layout.Position(slot, col);
  });
}

}  // namespace tso::engine
