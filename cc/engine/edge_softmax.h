// The softmax over incoming edges. A device supplies ExponentiateNonPositive.
#pragma once

#include <cmath>

#include "cc/core/edge_softmax.h"
#include "cc/engine/edges.h"

namespace tso::engine {

template <class Device>
Groups EdgesByNode(Device& device, const Endpoints& to) {
  if (!to.grouped()) return device.Group(to.index, to.num_nodes, {});
  const Runs runs = GivenRuns(device, to);
  RequireInRange(device, "graph.edges", to.lists.edges, 0, to.index.size);
  return {EmptyIfForged(device, runs), Words(to.lists.edges)};
}

template <class A, class Device>
void EdgeSoftmax(Device& device, const EdgeSoftmaxArgs& args) {
  const Endpoints to = InBounds(device, args.to);
  const Groups edges = EdgesByNode(device, to);
  const Indices dst = to.index;
  const ConstMatrix scores = args.scores;
  const Matrix out = args.out, shifts = args.log_sums;
  device.Reduce({edges.runs, edges.values, scores}, Reduction::kMax, shifts);
  // A node whose edges are all masked has no largest score to subtract.
  device.ForEach(shifts.size(), [=] TSO_ON_DEVICE(int64_t i) {
    if (A& shift = shifts.Row<A>(0)[i]; shift == -A(INFINITY)) shift = 0;
  });
  device.ForEachCell(out.rows, out.cols, [=] TSO_ON_DEVICE(int64_t e, int64_t col) {
    out.Row<A>(e)[col] = scores.Row<A>(e)[col] - shifts.Row<A>(dst[e])[col];
  });
  ExponentiateNonPositive(device, out);

  A* factors = device.scratch().template Allocate<A>(shifts.size());
  device.Reduce({edges.runs, edges.values, out}, Reduction::kSum,
                MatrixOf(factors, shifts.rows, shifts.cols));
  device.ForEach(shifts.size(), [=] TSO_ON_DEVICE(int64_t i) {
    const A sum = factors[i];
    shifts.Row<A>(0)[i] += std::log(sum);
    factors[i] = sum == 0 ? 0 : 1 / sum;
  });
  device.ForEachCell(out.rows, out.cols, [=] TSO_ON_DEVICE(int64_t e, int64_t col) {
    out.Row<A>(e)[col] *= factors[dst[e] * out.cols + col];
  });
}

template <class A, class Device>
void EdgeSoftmaxGrad(Device& device, const EdgeSoftmaxGradArgs& args) {
  const Endpoints to = InBounds(device, args.to);
  const Groups edges = EdgesByNode(device, to);
  const Indices dst = to.index;
  const ConstMatrix shares = args.shares, grad = args.grad, extra = args.log_sums_grad;
  const Matrix out = args.out;
  device.ForEach(out.size(), [=] TSO_ON_DEVICE(int64_t i) {
    out.Row<A>(0)[i] = shares.Row<A>(0)[i] * grad.Row<A>(0)[i];
  });
  A* totals = device.scratch().template Allocate<A>(extra.size());
  device.Reduce({edges.runs, edges.values, out}, Reduction::kSum,
                MatrixOf(totals, extra.rows, extra.cols));
  device.ForEach(extra.size(), [=] TSO_ON_DEVICE(int64_t i) { totals[i] -= extra.Row<A>(0)[i]; });
  device.ForEachCell(out.rows, out.cols, [=] TSO_ON_DEVICE(int64_t e, int64_t col) {
    out.Row<A>(e)[col] -= shares.Row<A>(e)[col] * totals[dst[e] * out.cols + col];
  });
}

template <class Device>
void Run(Device& device, const EdgeSoftmaxArgs& args) {
  Visit<float, double>(args.out.dtype,
                       [&](auto element) { EdgeSoftmax<decltype(element)>(device, args); });
}

template <class Device>
void Run(Device& device, const EdgeSoftmaxGradArgs& args) {
  Visit<float, double>(args.out.dtype,
                       [&](auto element) { EdgeSoftmaxGrad<decltype(element)>(device, args); });
}

}  // namespace tso::engine
