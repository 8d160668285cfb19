// How much of each op would stay serial on 16 cores, measured on one: the ops plan for 16 workers,
// which then take turns. An argument picks the ops whose names hold it.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "cc/core/apply_rows.h"
#include "cc/core/edge_softmax.h"
#include "cc/core/hashed_bag.h"
#include "cc/core/messages.h"
#include "cc/core/rank_attention.h"
#include "cc/core/send_recv.h"
#include "cc/core/stochastic_cast.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/runtime/pages.h"

namespace tso {
namespace {

constexpr int kCores = 16;

double SecondsOf(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct Times {
  double total = 0;
  double shared = 0;  // In phases with more than one worker.
  double saved = 0;   // If those workers ran side by side.
};

class TakingTurns : public cpu::ThreadPool {
 public:
  TakingTurns(int cores, Times& times) : cores_(cores), times_(times) {}

  int size() const override { return cores_; }

  void Run(int workers, const std::function<void(int)>& work) override {
    const double seconds = SecondsOf([&] {
      for (int worker = 0; worker < workers; ++worker) work(worker);
    });
    times_.shared += workers > 1 ? seconds : 0;
    times_.saved += seconds - seconds / workers;
  }

 private:
  int cores_;
  Times& times_;
};

class Heap : public ScratchAllocator {
  std::shared_ptr<void> AllocateBytes(int64_t bytes) override {
    void* memory = std::aligned_alloc(64, RoundUp(bytes, 64));
    cpu::AskForHugePages(memory, bytes);
    return {memory, std::free};
  }
};

class Inputs {
 public:
  Matrix Floats(int64_t rows, int64_t cols) {
    float* data = heap_.Allocate<float>(rows * cols);
    std::generate_n(data, rows * cols, [&] { return unit_(random_); });
    return MatrixOf(data, rows, cols);
  }

  template <class Value>
  Indices List(int64_t size, Value value) {
    int64_t* data = heap_.Allocate<int64_t>(size);
    for (int64_t i = 0; i < size; ++i) data[i] = value(i);
    return {data, true, size};
  }

  Indices Uniform(int64_t size, int64_t end) {
    return List(size, [&](int64_t) { return random_() % end; });
  }

  Indices Zipf(int64_t size, int64_t end) {
    constexpr int64_t kScatteringPrime = 2654435761;
    return List(size, [&](int64_t) {
      return static_cast<int64_t>(std::pow(end, unit_(random_))) * kScatteringPrime % end;
    });
  }

 private:
  Heap heap_;
  std::mt19937 random_;
  std::uniform_real_distribution<double> unit_;
};

struct Report {
  std::string wanted;

  template <class Args>
  void operator()(const std::string& name, const Args& args) const {
    if (name.find(wanted) == std::string::npos) return;
    const Times one = Best(1, args), many = Best(kCores, args);
    std::printf("| %s | %.1f | %.1f | %.1f%% | %.1f |\n", name.c_str(), 1000 * one.total,
                1000 * many.total, 100 * (1 - many.shared / many.total),
                many.total / (many.total - many.saved));
  }

  template <class Args>
  static Times Best(int cores, const Args& args) {
    std::vector<Times> tries(9);
    for (Times& times : tries) {
      Heap scratch;
      const auto backend = cpu::MakeBackend(scratch, std::make_unique<TakingTurns>(cores, times));
      times.total = SecondsOf([&] { backend->Run(args); });
    }
    return *std::min_element(tries.begin(), tries.end(),
                             [](Times a, Times b) { return a.total < b.total; });
  }
};

void ReportMessages(const Report& report) {
  constexpr int64_t kNodes = 200'000, kEdges = 2'000'000;
  Inputs make;
  const Edges edges{{"src", make.Uniform(kEdges, kNodes), kNodes},
                    {"dst", make.Zipf(kEdges, kNodes), kNodes}};
  const Matrix x = make.Floats(kNodes, 64), y = make.Floats(kNodes, 64);
  const Matrix out = make.Floats(kNodes, 64), scores = make.Floats(kEdges, 4);
  report("send sum", SendRecvArgs{edges, x, Reduction::kSum, y, nullptr});
  report("send max", SendRecvArgs{edges, x, Reduction::kMax, y, nullptr});
  report("its gradient", SendMatchingArgs{edges.Reversed(), x, y, x, out});
  report("send with edge weights",
         SendUeRecvArgs{edges, false, x, scores, MessageOp::kMul, Reduction::kSum, {}, out});
  report("dot products along edges", SendUvArgs{edges, x, y, MessageOp::kMul, {}, scores});
  report("edge softmax",
         EdgeSoftmaxArgs{edges.to, scores, make.Floats(kEdges, 4), make.Floats(kNodes, 4)});
}

void ReportBag(const Report& report, const std::string& name, HashKind hash, int64_t rows,
               int64_t block) {
  constexpr int64_t kBags = 8192, kIds = 30 * kBags, kDim = 64;
  Inputs make;
  const Bags bags{{make.Zipf(kIds, 2'000'000), false, 0}, false, {}, kBags, Combiner::kSum, {}};
  const PoolLayout layout{SlotHash(hash, 0, rows), block, kDim};
  const Matrix pool = make.Floats(rows, block), out = make.Floats(kBags, kDim);
  std::vector<int64_t> touched(rows);
  report(name, PoolBagsArgs{bags, layout, pool, out, nullptr});
  report(name + ", gradient",
         PoolGradArgs{bags, layout, out, [&](int64_t count) {
                        return SparseRows{touched.data(), {pool.data, pool.dtype, count, block}};
                      }});
}

void ReportFtrl(const Report& report) {
  constexpr int64_t kRows = 2'000'000, kGrads = 200'000;
  Inputs make;
  const RowUpdate update{UpdateRule::kFtrl,
                         {0.5, 0, 0, 0, 0.25, 0.125, -0.5},
                         make.Floats(kRows, 16),
                         {make.Floats(kRows, 16).data, make.Floats(kRows, 16).data}};
  report("FTRL", ApplyRowsArgs{update, make.Floats(kGrads, 16), make.Zipf(kGrads, kRows)});
}

void ReportCast(const Report& report) {
  Inputs make;
  const Matrix x = make.Floats(4096, 4096);
  std::vector<BFloat16> out(x.size());
  report("cast to int8", CastArgs{x, {out.data(), DType::kInt8, 4096, 4096}, true, {}});
  report("cast to bfloat16", CastArgs{x, MatrixOf(out.data(), 4096, 4096), true, {}});
}

void ReportRankAttention(const Report& report) {
  constexpr int64_t kPages = 5333, kItems = 3 * kPages;
  Inputs make;
  const auto cell = [](int64_t i) {
    const int64_t item = i / 7, col = i % 7;
    if (col == 0) return item / kPages + 1;
    return col % 2 ? col / 2 + 1 : (col / 2 - 1) * kPages + item % kPages;
  };
  const RankTable table{make.List(7 * kItems, cell), kItems, 3};
  const Matrix x = make.Floats(kItems, 128), blocks = make.Floats(9 * 128, 64);
  const Matrix out = make.Floats(kItems, 64);
  report("rank attention", RankAttentionArgs{table, x, blocks, false, out});
  report("rank attention, gradient of the blocks", RankBlocksGradArgs{table, x, out, blocks});
}

}  // namespace
}  // namespace tso

int main(int argc, char** argv) {
  using namespace tso;
  const Report report{argc > 1 ? argv[1] : ""};
  std::printf("| Op | ms for one worker | ms for %d in turn | Serial | Most speed-up of those |\n",
              kCores);
  std::printf("|---|--:|--:|--:|--:|\n");
  ReportMessages(report);
  ReportBag(report, "plain bag", HashKind::kNone, 2'000'000, 64);
  ReportBag(report, "hashed bag, blocks of 16", HashKind::kMix, 62'500, 16);
  ReportBag(report, "hashed bag, per element", HashKind::kMix, 1'000'000, 1);
  ReportFtrl(report);
  ReportCast(report);
  ReportRankAttention(report);
}
