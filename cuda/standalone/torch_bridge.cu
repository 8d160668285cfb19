// The kernels behind a C interface, for benchmark.py. Data is float32 and indices are int64.
#include <cstdio>

#include "cc/core/apply_rows.h"
#include "cc/core/edge_softmax.h"
#include "cc/core/hashed_bag.h"
#include "cc/core/messages.h"
#include "cc/core/rank_attention.h"
#include "cc/core/send_recv.h"
#include "cc/core/stochastic_cast.h"
#include "cuda/backend.h"
#include "cuda/device.cuh"

namespace tso::cuda {

struct Tensor {
  void* data;
  int64_t rows, cols;

  Matrix floats() const { return {data, DType::kFloat32, rows, cols}; }
  Indices indices() const { return {data, true, rows * cols}; }
};

// Hands out one buffer from its start, as fast as a framework's caching allocator would.
class Arena : public ScratchAllocator {
 public:
  explicit Arena(Tensor bytes) : bytes_(bytes), used_(std::make_shared<int64_t>(0)) {}

 private:
  std::shared_ptr<void> AllocateBytes(int64_t bytes) override {
    const int64_t start = *used_;
    *used_ += RoundUp(bytes, 256);
    if (*used_ > bytes_.rows) throw std::bad_alloc();
    return {static_cast<char*>(bytes_.data) + start,
            [used = used_, start](void*) { *used = Min(*used, start); }};
  }

  Tensor bytes_;
  std::shared_ptr<int64_t> used_;
};

// From a tensor with a row for each node, and the two index lists after it.
Edges EdgesOf(const Tensor* t) {
  return {{"src", t[1].indices(), t[0].rows}, {"dst", t[2].indices(), t[0].rows}};
}

Bags BagsOf(Tensor ids, Tensor offsets) {
  return {{ids.indices()}, true, offsets.indices(), offsets.rows, Combiner::kSum};
}

PoolLayout LayoutOf(Tensor pool, int64_t dim) {
  return {SlotHash(HashKind::kMix, 0, pool.rows), pool.cols, dim};
}

RankTable TableOf(Tensor table) { return {table.indices(), table.rows, table.cols / 2}; }

// Returns the number of rows in a sparse result, or 0.
int64_t Dispatch(const std::string& op, const Tensor* t, Arena& arena, void* stream) {
  const auto backend = MakeBackend(arena, stream);
  int64_t count = 0;
  if (op == "send") {  // x, src, dst, out
    backend->Run(SendRecvArgs{EdgesOf(t), t[0].floats(), Reduction::kSum, t[3].floats()});
  } else if (op == "send_grouped") {  // x, int32 starts, int32 senders, out
    const Runs runs{static_cast<uint32_t*>(t[1].data), t[3].rows, t[2].rows};
    Device(arena, static_cast<cudaStream_t>(stream))
        .Reduce({runs, static_cast<uint32_t*>(t[2].data), t[0].floats()}, Reduction::kSum,
                t[3].floats());
  } else if (op == "weighted" || op == "weighted_back") {  // x, src, dst, y, out
    backend->Run(SendUeRecvArgs{EdgesOf(t),
                                op != "weighted",
                                t[0].floats(),
                                t[3].floats(),
                                MessageOp::kMul,
                                Reduction::kSum,
                                {},
                                t[4].floats()});
  } else if (op == "dots") {  // x, src, dst, y, out
    backend->Run(
        SendUvArgs{EdgesOf(t), t[0].floats(), t[3].floats(), MessageOp::kMul, {}, t[4].floats()});
  } else if (op == "softmax") {  // log_sums, src, dst, scores, out
    backend->Run(EdgeSoftmaxArgs{EdgesOf(t).to, t[3].floats(), t[4].floats(), t[0].floats()});
  } else if (op == "softmax_grad") {  // log_sums_grad, src, dst, shares, grad, out
    backend->Run(EdgeSoftmaxGradArgs{EdgesOf(t).to, t[3].floats(), t[4].floats(), t[0].floats(),
                                     t[5].floats()});
  } else if (op == "plain_bag") {  // table, ids, offsets, out
    const PoolLayout rows{SlotHash(HashKind::kNone, 0, t[0].rows), t[0].cols, t[0].cols};
    backend->Run(PoolBagsArgs{BagsOf(t[1], t[2]), rows, t[0].floats(), t[3].floats()});
  } else if (op == "bag") {  // pool, ids, offsets, out
    backend->Run(
        PoolBagsArgs{BagsOf(t[1], t[2]), LayoutOf(t[0], t[3].cols), t[0].floats(), t[3].floats()});
  } else if (op == "bag_grad") {  // grad, ids, offsets, rows, values with room for the pool
    const auto allocate = [&](int64_t rows) {
      count = rows;
      return SparseRows{static_cast<int64_t*>(t[3].data),
                        {t[4].data, DType::kFloat32, rows, t[4].cols}};
    };
    backend->Run(
        PoolGradArgs{BagsOf(t[1], t[2]), LayoutOf(t[4], t[0].cols), t[0].floats(), allocate});
  } else if (op == "ftrl") {  // var, accum, linear, grad, indices
    const RowUpdate update{UpdateRule::kFtrl,
                           {0.5, 0, 0, 0, 0.25, 0.125, -0.5},
                           t[0].floats(),
                           {t[1].data, t[2].data}};
    backend->Run(ApplyRowsArgs{update, t[3].floats(), t[4].indices()});
  } else if (op == "adam") {  // var, momentum, velocity, grad, indices
    const RowUpdate update{
        UpdateRule::kAdam, {0.5, 1e-7, 0.9, 0.999}, t[0].floats(), {t[1].data, t[2].data}, true};
    backend->Run(ApplyRowsArgs{update, t[3].floats(), t[4].indices()});
  } else if (op == "adagrad") {  // var, accum, grad, indices
    const RowUpdate update{UpdateRule::kRowwiseAdagrad, {0.5, 1e-8}, t[0].floats(), {t[1].data}};
    backend->Run(ApplyRowsArgs{update, t[2].floats(), t[3].indices()});
  } else if (op == "rank" || op == "rank_input_grad") {  // x or grad, table, blocks, out
    backend->Run(RankAttentionArgs{TableOf(t[1]), t[0].floats(), t[2].floats(), op != "rank",
                                   t[3].floats()});
  } else if (op == "rank_blocks_grad") {  // x, table, grad, out
    backend->Run(RankBlocksGradArgs{TableOf(t[1]), t[0].floats(), t[2].floats(), t[3].floats()});
  } else {  // x, out
    Check(op == "cast_int8" || op == "cast_bfloat16", "no op is called ", op);
    const DType target = op == "cast_int8" ? DType::kInt8 : DType::kBFloat16;
    backend->Run(
        CastArgs{t[0].floats(), {t[1].data, target, t[1].rows, t[1].cols}, true, {20, 30, 0}});
  }
  return count;
}

// Returns -1 after printing an error.
extern "C" [[gnu::visibility("default")]] int64_t tso_run(const char* op, const Tensor* tensors,
                                                          const Tensor* scratch, void* stream) {
  try {
    Arena arena(*scratch);
    return Dispatch(op, tensors, arena, stream);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", op, error.what());
    return -1;
  }
}

}  // namespace tso::cuda
