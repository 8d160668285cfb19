// How often the ops of a step wait for their stream, and what a forged Graph does to ops that
// don't.
#include <cuda_runtime.h>

#include "cc/core/apply_rows.h"
#include "cc/core/attention.h"
#include "cc/core/collection.h"
#include "cc/core/edge_softmax.h"
#include "cc/core/messages.h"
#include "cc/core/propagate.h"
#include "cc/core/send_recv.h"
#include "tests/cc/graphs.h"

namespace tso::testing {
namespace {

constexpr DType kFloat = DType::kFloat32;

template <class Args>
int WaitsOf(const Args& args) {
  RunOnDevice(0, [&](Backend& backend) { backend.Run(args); });
  return emulation::controls.waits;
}

// Every op that takes a Graph, forward and backward. The graph has one set of nodes.
int WaitsOfGraphOps(const Graph& graph) {
  constexpr int64_t kHeads = 2, kWidth = 8;
  const int64_t nodes = graph.num_dst, messages = graph.size() + nodes;
  const auto random = [](int64_t rows, int64_t cols) { return Array::Random(kFloat, rows, cols); };
  const Array x = random(nodes, kHeads * kWidth), out = random(nodes, kHeads * kWidth),
              of_heads = random(nodes, kHeads);
  const Array y = random(graph.size(), kHeads), y_out = random(graph.size(), kHeads);
  const Edges edges = graph.forward();
  int waits = WaitsOf(SendRecvArgs{edges, x, Reduction::kMean, out}) +
              WaitsOf(SendSharesArgs{graph.backward(), x, out}) +
              WaitsOf(SendMatchingArgs{graph.backward(), x, x, x, out}) +
              WaitsOf(EdgeSoftmaxArgs{edges.to, y, y_out, of_heads}) +
              WaitsOf(EdgeSoftmaxGradArgs{edges.to, y, y, of_heads, y_out});
  for (bool back : {false, true}) {
    waits += WaitsOf(PropagateArgs{edges, true, back, x, out});
    const Winners winners{back, MessageOp::kMul, x, y, x};
    waits +=
        WaitsOf(SendUeRecvArgs{edges, back, x, y, MessageOp::kMul, Reduction::kSum, winners, out});
    waits += WaitsOf(SendUvArgs{edges, x, x, MessageOp::kMul, winners, y_out});
  }
  const Array shares = random(messages, kHeads), on_messages = random(messages, kHeads * kWidth),
              messages_out = random(messages, kHeads * kWidth),
              sink = random(nodes, kHeads * kWidth);
  void *const rows = x.view.data, *const grads = sink.view.data;
  for (bool edge_data : {false, true}) {
    void* const given = edge_data ? on_messages.view.data : nullptr;
    void* const wanted = edge_data ? messages_out.view.data : nullptr;
    const Attention attention{edges,
                              true,
                              kFloat,
                              kHeads,
                              kWidth,
                              kWidth,
                              {rows, rows, rows, rows, shares.view.data, given, given}};
    waits += WaitsOf(AttentionArgs{attention, out.view.data, of_heads.view.data, shares.view.data});
    waits +=
        WaitsOf(AttentionGradArgs{attention,
                                  out.view.data,
                                  of_heads.view.data,
                                  rows,
                                  nullptr,
                                  nullptr,
                                  {grads, grads, grads, grads, shares.view.data, wanted, wanted}});
  }
  return waits;
}

TEST(NoOpOnAGraphWaits) {
  EXPECT(WaitsOfGraphOps(Grouped(WithInDegrees({3, 0, 260, 1}, 4))) == 0);
  EXPECT(WaitsOfGraphOps(Grouped(WithInDegrees({0, 0}, 2))) == 0);
}

TEST(AnOpOnIndexListsWaitsOnce) {
  const Graph graph = WithInDegrees({3, 1}, 2);
  const Array x = Array::Random(kFloat, 2, 4), out(kFloat, 2, 4);
  EXPECT(WaitsOf(SendRecvArgs{graph.forward(), x, Reduction::kSum, out}) == 1);
}

// Each array is followed by a page that is never mapped, so the crash would be the failure.
TEST(AForgedGraphIsFollowedNowhereAndCostsNoWait) {
  for (int field = 0; field < 8; ++field) {
    for (int64_t value : {int64_t{-1}, int64_t{1} << 30, int64_t{INT32_MIN}, int64_t{14}}) {
      SetContext(Message("field ", field, " holds ", value));
      const Graph graph = Grouped(WithInDegrees({3, 0, 5, 1}, 4));
      (field < 6    ? graph.lists[field]
       : field == 6 ? graph.src_array
                    : graph.dst_array)
          .Set(2, value);
      EXPECT(WaitsOfGraphOps(graph) == 0);
    }
  }
}

TEST(AForgedGraphWithEdgesButNoNodesIsRefused) {
  const Graph graph = Grouped(WithInDegrees({2}, 1));
  Edges edges = graph.forward();
  edges.from.num_nodes = 0;
  const Array none(kFloat, 0, 1), y(kFloat, 1, 1), out(kFloat, 2, 1);
  ExpectError(SendUvArgs{edges, none, y, MessageOp::kAdd, {}, out},
              "`src_index[0]` = 0 is not in [0, 0)", {&out});
}

// The lookup, its gradient and Adam's step, which must move each row that was read.
int WaitsOfACollectionStep(int64_t tables, bool fused) {
  constexpr int64_t kRows = 4, kDim = 4, kExamples = 2;
  const Array ids = Array::Of({3, 1, 3}), splits = Array::Of({0, 2, 3});
  const Array weights = Array::Of(kFloat, Doubles(tables * kRows * kDim), kDim);
  const Array moments = Array::Of(kFloat, Doubles(2 * weights.size()), weights.size());
  const Array vectors(kFloat, kExamples, tables * kDim);
  const Array rows(DType::kInt64, tables, kRows), sums(kFloat, tables * kRows, kDim);
  Collection collection;
  ApplyRowsToEachArgs update;
  for (int t = 0; t < tables; ++t) {
    float* table = weights.view.Row<float>(t * kRows);
    collection.tables.push_back({SlotHash(HashKind::kNone, 0, kRows), false, kDim, {{table, 0}}});
    collection.features.push_back({"f",
                                   t,
                                   {ids.indices()},
                                   splits.indices(),
                                   kExamples,
                                   0,
                                   false,
                                   Combiner::kMean,
                                   0,
                                   nullptr,
                                   vectors.data<float>() + t * kDim,
                                   tables * kDim});
    update.steps.push_back({{UpdateRule::kAdam,
                             {1, 0, 0, 0},
                             MatrixOf(table, kRows, kDim),
                             {moments.view.Row<float>(0) + t * kRows * kDim,
                              moments.view.Row<float>(1) + t * kRows * kDim}}});
  }
  const auto allocate = [&](int t, int64_t count, int64_t) {
    const SparseRows result{rows.view.Row<int64_t>(t),
                            MatrixOf(sums.view.Row<float>(t * kRows), count, kDim)};
    update.steps[t].indices = {result.rows, true, count};
    update.steps[t].grad = result.values;
    return result;
  };
  int waits = WaitsOf(LookupFeaturesArgs{collection});
  for (int64_t i = 0; i < vectors.size(); ++i) vectors.Set(i, 1);
  if (fused) {
    StepFeaturesArgs step{collection};
    for (const ApplyRowsArgs& each : update.steps) step.updates.push_back(each.update);
    waits += WaitsOf(step);
  } else {
    waits += WaitsOf(FeaturesGradArgs{collection, allocate});
    waits += WaitsOf(update);
  }
  for (int64_t i = 0; i < weights.size(); ++i) EXPECT(weights[i] == -(i / kDim % 2), "at ", i);
  return waits;
}

TEST(ACollectionsStepWaitsThreeTimesAtMostHoweverManyItsTables) {
  for (int64_t tables : {1, 26, 200}) {
    EXPECT(WaitsOfACollectionStep(tables, /*fused=*/false) == 3, tables, " tables");
    EXPECT(WaitsOfACollectionStep(tables, /*fused=*/true) == 2, tables, " tables");
  }
}

}  // namespace
}  // namespace tso::testing
