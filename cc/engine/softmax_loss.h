// The softmax loss. A device supplies LogSumsOfRivals, for each slab and query, and
// AddContestGrads. The target is kept apart from its rivals, so that a small loss keeps its digits.
#pragma once

#include <cmath>

#include "cc/core/softmax_loss.h"
#include "cc/engine/steps.h"

namespace tso::engine {

// Cuts the longer side, as each part needs sums of its own for all of the other side.
inline int64_t PartsOfContest(int64_t rows, int64_t other_rows, int64_t width) {
  constexpr int64_t kMaxParts = 32, kMinRows = 256;
  if (rows < other_rows) return 1;
  int64_t parts = 1;  // A power of two, which the usual numbers of threads share evenly.
  while (2 * parts <= Min(rows / Max(kMinRows, 4 * width), kMaxParts)) parts *= 2;
  return parts;
}

// Checks the targets, and leaves the padding out. `places` gets where each query stood.
template <class A, class Device>
Contest<A> ContestOf(Device& device, const SoftmaxInputs& in, const uint32_t*& places) {
  const Indices targets = in.targets;
  const Block<const A> all = BlockOf<A>(in.queries), items = BlockOf<A>(in.items);
  RequireInRange(device, "targets", targets, -1, items.rows);
  const Selection live =
      device.Select(targets.size, [=] TSO_ON_DEVICE(int64_t i) { return targets[i] >= 0; });
  const int64_t count = device.Confirm(live.count), width = all.cols;
  places = live.positions;

  Block<const A> queries = all;
  if (count < all.rows) {
    const Block<A> kept{device.scratch().template Allocate<A>(count * width), count, width, width};
    device.ForEachCell(count, width, [=] TSO_ON_DEVICE(int64_t q, int64_t col) {
      kept[q][col] = all[live.positions[q]][col];
    });
    queries = kept;
  }
  return {
      queries,
      items,
      Tabulate<uint32_t>(device, count,
                         [=] TSO_ON_DEVICE(int64_t q) { return targets.Word(live.positions[q]); }),
      static_cast<const A*>(in.log_q),
      in.item_ids,
      {count, PartsOfContest(count, items.rows + 1, width)},
      {items.rows, PartsOfContest(items.rows, count, width)}};
}

template <class A, class Device>
void SoftmaxLoss(Device& device, const SoftmaxLossArgs& args) {
  const uint32_t* places;
  const Contest<A> contest = ContestOf<A>(device, args.in, places);
  const int64_t count = contest.queries.rows, slabs = contest.slabs.count;
  A* of_slabs = device.scratch().template Allocate<A>(slabs * count);
  LogSumsOfRivals(device, contest, of_slabs);

  A *losses = static_cast<A*>(args.losses), *log_sums = static_cast<A*>(args.log_sums);
  device.Clear(losses, args.in.targets.size);
  device.Clear(log_sums, args.in.targets.size);
  device.ForEach(count, [=] TSO_ON_DEVICE(int64_t q) {
    const int64_t target = contest.targets[q];
    A logit = 0;
    for (int64_t col = 0; col < contest.items.cols; ++col) {
      logit = std::fma(contest.queries[q][col], contest.items[target][col], logit);
    }
    logit -= contest.LogQ(target);
    A top = logit, rivals = 0;
    for (int64_t slab = 0; slab < slabs; ++slab) top = Max(top, of_slabs[slab * count + q]);
    for (int64_t slab = 0; slab < slabs; ++slab) {
      rivals += std::exp(of_slabs[slab * count + q] - top);
    }
    const A above_top = std::log1p(std::expm1(logit - top) + rivals);
    losses[places[q]] = top - logit + above_top;
    log_sums[places[q]] = top + above_top;
  });
}

// Zeros for each of `parts` to add to. With one part, that is `out` itself, if there is one.
template <class A, class Device>
Block<A> SumsOfParts(Device& device, int64_t parts, int64_t rows, int64_t cols, A* out) {
  const int64_t size = parts * rows * cols;
  A* sums = parts == 1 && out ? out : device.scratch().template Allocate<A>(size);
  device.Clear(sums, size);
  return {sums, parts * rows, cols, cols};
}

// Row r of the parts' total goes to row `places[r]` of `out`, or without `places` to row r.
template <class A, class Device>
void AddParts(Device& device, Block<A> sums, int64_t parts, const uint32_t* places, A* out) {
  if (sums.data == out) return;
  const int64_t rows = sums.rows / parts;
  device.ForEachCell(rows, sums.cols, [=] TSO_ON_DEVICE(int64_t row, int64_t col) {
    A total = 0;
    for (int64_t part = 0; part < parts; ++part) total += sums[part * rows + row][col];
    out[(places ? places[row] : row) * sums.cols + col] = total;
  });
}

template <class A, class Device>
void SoftmaxLossGrad(Device& device, const SoftmaxLossGradArgs& args) {
  const uint32_t* places;
  const Contest<A> contest = ContestOf<A>(device, args.in, places);
  const int64_t count = contest.queries.rows, items = contest.items.rows;
  const int64_t width = contest.items.cols;
  const int64_t bands = contest.bands.count, slabs = contest.slabs.count;
  const A *grad = static_cast<const A*>(args.grad), *losses = static_cast<const A*>(args.losses);
  const A* log_sums = static_cast<const A*>(args.log_sums);
  A *of_queries = args.of_queries.Row<A>(0), *of_items = args.of_items.Row<A>(0);
  A* of_log_q = static_cast<A*>(args.of_log_q);

  const ContestGrads<A> grads{
      Tabulate<A>(device, count, [=] TSO_ON_DEVICE(int64_t q) { return grad[places[q]]; }),
      Tabulate<A>(device, count, [=] TSO_ON_DEVICE(int64_t q) { return log_sums[places[q]]; }),
      Tabulate<A>(device, count,
                  [=] TSO_ON_DEVICE(int64_t q) {
                    return grad[places[q]] * std::expm1(-losses[places[q]]);
                  }),
      {Tabulate<A>(device, 1, [] TSO_ON_DEVICE(int64_t) { return A(-1); }), count, 1, 0},
      SumsOfParts<A>(device, slabs, count, width, nullptr),
      SumsOfParts(device, bands, items, width, of_items),
      SumsOfParts(device, bands, items, of_log_q ? 1 : 0, of_log_q)};
  AddContestGrads(device, contest, grads);
  device.Clear(of_queries, args.of_queries.size());
  AddParts(device, grads.of_queries, slabs, places, of_queries);
  AddParts(device, grads.of_items, bands, nullptr, of_items);
  AddParts(device, grads.of_log_q, bands, nullptr, of_log_q);
}

template <class Device>
void Run(Device& device, const SoftmaxLossArgs& args) {
  Visit<float, double>(args.in.items.dtype,
                       [&](auto element) { SoftmaxLoss<decltype(element)>(device, args); });
}

template <class Device>
void Run(Device& device, const SoftmaxLossGradArgs& args) {
  Visit<float, double>(args.in.items.dtype,
                       [&](auto element) { SoftmaxLossGrad<decltype(element)>(device, args); });
}

}  // namespace tso::engine
