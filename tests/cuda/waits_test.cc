// How often the ops of a step launch and wait, and what bad input does to those that do not wait.
#include <cuda_runtime.h>

#include <deque>
#include <numeric>
#include <utility>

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
emulation::Controls CountsOf(const Args& args) {
  RunOnDevice(0, [&](Backend& backend) { backend.Run(args); });
  return emulation::controls;
}

template <class Args>
int WaitsOf(const Args& args) {
  return CountsOf(args).waits;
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

// One-hot features side by side, whose ids are 1 and 3. Each row that is read must move by -1.
class OneHotTables {
 public:
  static constexpr int64_t kRows = 4;

  OneHotTables(const std::vector<int64_t>& dims, int64_t examples)
      : ids_(DType::kInt64, examples, 1),
        vectors_(kFloat, examples, std::accumulate(dims.begin(), dims.end(), int64_t{0})) {
    for (int64_t i = 0; i < examples; ++i) ids_.Set(i, i % 2 * 2 + 1);
    float* own_vectors = vectors_.data<float>();
    for (const int64_t dim : dims) {
      const auto zeros = [&] {
        return state_.emplace_back(Array::Of(kFloat, Doubles(kRows * dim), dim)).view;
      };
      const Matrix table = zeros();
      Feature f{"f", int(updates_.size()), {ids_.indices()}, {}, examples, 1, true, Combiner::kSum};
      f.vectors = std::exchange(own_vectors, own_vectors + dim);
      f.stride = vectors_.view.cols;
      collection_.features.push_back(f);
      collection_.tables.push_back(
          {SlotHash(HashKind::kNone, 0, kRows), false, dim, {{table.data, 0}}});
      updates_.push_back({UpdateRule::kAdam, {1, 0, 0, 0}, table, {zeros().data, zeros().data}});
    }
  }

  void SetId(int64_t i, int64_t id) const { ids_.Set(i, id); }

  emulation::Controls LookUp() const { return CountsOf(LookupFeaturesArgs{collection_}); }

  emulation::Controls Step() const {
    SetGradient();
    return CountsOf(StepFeaturesArgs{collection_, updates_, /*follows_lookup=*/true});
  }

  int WaitsOfGradientAndStep() const {
    SetGradient();
    std::deque<Array> results;
    for (const RowUpdate& update : updates_) {
      results.emplace_back(DType::kInt64, kRows, 1);
      results.emplace_back(kFloat, kRows, update.var.cols);
    }
    ApplyRowsToEachArgs step;
    const auto allocate = [&](int t, int64_t count, int64_t dim) {
      const SparseRows result{results[2 * t].data<int64_t>(),
                              MatrixOf(results[2 * t + 1].data<float>(), count, dim)};
      ApplyRowsArgs& own = step.steps.emplace_back(ApplyRowsArgs{updates_[t]});
      own.indices = {result.rows, true, count};
      own.grad = result.values;
      return result;
    };
    const int waits = WaitsOf(FeaturesGradArgs{collection_, allocate});
    return waits + WaitsOf(step);
  }

  void ExpectMovedBy(double change) const {
    for (size_t t = 0; t < updates_.size(); ++t) {
      const Array& table = state_[3 * t];
      for (int64_t i = 0; i < table.size(); ++i)
        EXPECT(table[i] == change * (i / table.view.cols % 2), "table ", t, " at ", i);
    }
  }

  void ExpectVectors(double value) const {
    for (int64_t i = 0; i < vectors_.size(); ++i) EXPECT(vectors_[i] == value, "at ", i);
  }

 private:
  void SetGradient() const {
    for (int64_t i = 0; i < vectors_.size(); ++i) vectors_.Set(i, 1);
  }

  Array ids_, vectors_;
  std::deque<Array> state_;
  Collection collection_;
  std::vector<RowUpdate> updates_;
};

TEST(ACollectionsStepWaitsOnceAndMakesFifteenLaunchesHoweverManyItsTables) {
  for (const auto& [count, examples] : {std::pair{1, 2}, {26, 1024}, {200, 2}}) {
    SetContext(Message(count, " tables"));
    const OneHotTables tables(std::vector<int64_t>(count, 4), examples);
    const emulation::Controls lookup = tables.LookUp(), step = tables.Step();
    EXPECT(lookup.waits == 1 && step.waits == 0);
    EXPECT(lookup.launches_before_wait == lookup.launches, "the device would idle in the wait");
    EXPECT(lookup.launches + step.launches <= 15, lookup.launches, " and ", step.launches);
    EXPECT(count > 26 || lookup.copies + step.copies <= 5, lookup.copies, " and ", step.copies);
    tables.ExpectMovedBy(-1);
  }
}

TEST(AGradientThatIsWrittenOutAndItsStepWaitOnceEach) {
  const OneHotTables tables(std::vector<int64_t>(26, 4), 2);
  EXPECT(tables.WaitsOfGradientAndStep() == 2);
  tables.ExpectMovedBy(-1);
}

TEST(AStepThatDoesNotWaitChangesNothingIfAnIdIsBad) {
  const OneHotTables tables({4, 1, 64}, 4);
  tables.SetId(2, OneHotTables::kRows);
  tables.Step();
  tables.ExpectMovedBy(0);
}

TEST(ANarrowTableDoesNotCostTheOthersTheirPacksNorTakeTheirTeams) {
  const auto threads = [](const std::vector<int64_t>& dims) {
    const OneHotTables tables(dims, 512);
    tables.Step();
    tables.ExpectMovedBy(-1);
    const int64_t count = tables.LookUp().threads;
    tables.ExpectVectors(-1);
    return count;
  };
  // Together they also pass through one check, with a thread for each id.
  EXPECT(threads({1, 16, 128}) == threads({1}) + threads({16}) + threads({128}) + 3 * 512);
}

TEST(ABagQueuesItsSumsBeforeItWaits) {
  const Array ids = Array::Of({1, 0, 1}), table = Array::Random(kFloat, 2, 4), out(kFloat, 1, 4);
  const Bags bags{{ids.indices()}, false, {}, 1, Combiner::kMean};
  const emulation::Controls counts = CountsOf(PoolBagsArgs{bags, PlainLayout(2, 4), table, out});
  EXPECT(counts.waits == 1 && counts.launches_before_wait == counts.launches);
}

TEST(ADriverOrCardThatCannotRunTheBuildIsToldTheCure) {
  const Graph graph = WithInDegrees({1}, 1);
  const Array x = Array::Random(kFloat, 1, 4), out(kFloat, 1, 4);
  for (const auto& [status, cure] : {std::pair{cudaErrorInsufficientDriver, "nvcc 12"},
                                     {cudaErrorNoKernelImageForDevice, "TSO_CUDA_ARCHS"},
                                     {cudaErrorUnsupportedPtxVersion, "Update the driver"}}) {
    std::string message;
    try {
      RunOnDevice(0, [&, status = status](Backend& backend) {
        emulation::controls.launch_status = status;
        backend.Run(SendRecvArgs{graph.forward(), x, Reduction::kSum, out});
      });
    } catch (const std::runtime_error& error) {
      message = error.what();
    }
    for (const char* part : {cure, "TSO_PORTABLE=1"})
      EXPECT(message.find(part) != std::string::npos, message);
  }
}

}  // namespace
}  // namespace tso::testing
