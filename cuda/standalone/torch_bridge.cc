// The kernels behind a C interface, for benchmark.py. Data is float32.
#include <cstdio>

#include "cc/core/apply_rows.h"
#include "cc/core/attention.h"
#include "cc/core/collection.h"
#include "cc/core/edge_softmax.h"
#include "cc/core/messages.h"
#include "cc/core/packed.h"
#include "cc/core/propagate.h"
#include "cc/core/rank_attention.h"
#include "cc/core/send_recv.h"
#include "cc/core/sequence_attention.h"
#include "cc/core/softmax_loss.h"
#include "cc/core/stochastic_cast.h"
#include "cc/core/top_k.h"
#include "cuda/backend.h"

namespace tso::cuda {

struct Tensor {
  void* data;
  int64_t rows, cols, element_bytes;

  Matrix As(DType dtype) const { return {data, dtype, rows, cols}; }
  Matrix floats() const { return As(DType::kFloat32); }
  Indices indices() const { return {data, element_bytes == 8, rows * cols}; }
  uint32_t* words() const { return static_cast<uint32_t*>(data); }

  // One of `parts` equal stretches of the rows.
  Tensor Part(int64_t part, int64_t parts) const {
    return {static_cast<char*>(data) + part * (rows / parts) * cols * element_bytes, rows / parts,
            cols, element_bytes};
  }
};

namespace {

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

// The optimizers' cases state the same.
constexpr RuleSettings kAdam{0.5, 1e-7, 0.9, 0.999}, kFtrl{0.5, 0, 0, 0, 0.25, 0.125, -0.5},
    kAdagrad{0.5, 1e-8};

// From a tensor with a row for each node, and the two index lists after it.
Edges EdgesOf(const Tensor* t) {
  return {{"src", t[1].indices(), t[0].rows}, {"dst", t[2].indices(), t[0].rows}};
}

// From the eight arrays of a Graph.
Edges GraphOf(const Tensor* t) {
  const auto end = [](const char* name, const Tensor* t) {
    return Endpoints{
        name, t[0].indices(), t[1].rows - 1, {t[1].indices(), t[2].indices(), t[3].indices()}};
  };
  return {end("src", t), end("dst", t + 4)};
}

// From a Graph, then query, key, value, attention or nothing, out and log_sums.
Attention AttentionOf(const Tensor* t) {
  const int64_t heads = t[13].cols;
  return {GraphOf(t),
          false,
          DType::kFloat32,
          heads,
          t[8].cols / heads,
          t[10].cols / heads,
          {t[8].data, t[9].data, t[10].data, t[11].data}};
}

Bags BagsOf(Tensor ids, Tensor offsets) {
  return {{ids.indices()}, true, offsets.indices(), offsets.rows, Combiner::kSum};
}

PoolLayout LayoutOf(Tensor pool, int64_t dim) {
  return {SlotHash(HashKind::kMix, 0, pool.rows), pool.cols, dim};
}

// The tables lie end to end, and `ids` has a row for each.
Collection CollectionOf(Tensor tables, Tensor ids, Tensor vectors) {
  Collection collection;
  for (int i = 0; i < ids.rows; ++i) {
    const Tensor table = tables.Part(i, ids.rows);
    collection.tables.push_back(
        {SlotHash(HashKind::kNone, 0, table.rows), false, table.cols, {{table.data, 0}}});
    collection.features.push_back({"ids",
                                   i,
                                   {ids.Part(i, ids.rows).indices()},
                                   {},
                                   vectors.rows,
                                   ids.cols / vectors.rows,
                                   false,
                                   Combiner::kSum});
    collection.features.back().vectors = vectors.floats().Row<float>(0) + i * table.cols;
    collection.features.back().stride = vectors.cols;
  }
  return collection;
}

RankTable TableOf(Tensor table) { return {table.indices(), table.rows, table.cols / 2}; }

// From x, src, dst, types and blocks.
TypedEdges TypedEdgesOf(const Tensor* t) { return {EdgesOf(t), t[3].indices(), t[4].rows}; }

Matrix BlocksOf(Tensor blocks, int64_t width) {
  return {blocks.data, DType::kFloat32, blocks.rows * blocks.cols / width, width};
}

bool RunGraphOp(const std::string& op, const Tensor* t, Backend& backend) {
  if (op == "group") {  // x, src, dst, then a Graph
    const auto end = [](const Tensor* t) {
      return GroupedEnd{t[0].words(), t[1].words(), t[2].words(), t[3].words()};
    };
    backend.Run(GroupEdgesArgs{EdgesOf(t), end(t + 3), end(t + 7)});
  } else if (op == "send") {  // x, src, dst, out
    backend.Run(SendRecvArgs{EdgesOf(t), t[0].floats(), Reduction::kSum, t[3].floats()});
  } else if (op == "send_grouped") {  // a Graph, x, out
    backend.Run(SendRecvArgs{GraphOf(t), t[8].floats(), Reduction::kSum, t[9].floats()});
  } else if (op == "propagate" || op == "propagate_back") {  // a Graph, x, out
    backend.Run(PropagateArgs{GraphOf(t), false, op != "propagate", t[8].floats(), t[9].floats()});
  } else if (op == "weighted" || op == "weighted_back") {  // x, src, dst, y, out
    backend.Run(SendUeRecvArgs{EdgesOf(t),
                               op != "weighted",
                               t[0].floats(),
                               t[3].floats(),
                               MessageOp::kMul,
                               Reduction::kSum,
                               {},
                               t[4].floats()});
  } else if (op == "dots") {  // x, src, dst, y, out
    backend.Run(
        SendUvArgs{EdgesOf(t), t[0].floats(), t[3].floats(), MessageOp::kMul, {}, t[4].floats()});
  } else if (op == "softmax") {  // log_sums, src, dst, scores, out
    backend.Run(EdgeSoftmaxArgs{EdgesOf(t).to, t[3].floats(), t[4].floats(), t[0].floats()});
  } else if (op == "softmax_grad") {  // log_sums_grad, src, dst, shares, grad, out
    backend.Run(EdgeSoftmaxGradArgs{EdgesOf(t).to, t[3].floats(), t[4].floats(), t[0].floats(),
                                    t[5].floats()});
  } else if (op == "attend") {
    backend.Run(AttentionArgs{AttentionOf(t), t[12].data, t[13].data});
  } else if (op == "attend_grad") {  // the same, grad, and the gradients of the four inputs
    backend.Run(AttentionGradArgs{AttentionOf(t),
                                  t[12].data,
                                  t[13].data,
                                  t[14].data,
                                  nullptr,
                                  nullptr,
                                  {t[15].data, t[16].data, t[17].data, t[18].data}});
  } else if (op == "typed" || op == "typed_back") {  // x or grad, src, dst, types, blocks, out
    const bool back = op != "typed";
    backend.Run(TypedProductsArgs{
        TypedEdgesOf(t),
        {t[0].floats(), BlocksOf(t[4], t[back ? 0 : 5].cols), back, t[5].floats()}});
  } else if (op == "typed_blocks_grad") {  // x, src, dst, types, out, grad
    backend.Run(TypedBlocksGradArgs{TypedEdgesOf(t),
                                    {t[0].floats(), t[5].floats(), BlocksOf(t[4], t[5].cols)}});
  } else {
    return false;
  }
  return true;
}

// `count` gets the number of rows in a sparse result.
bool RunTableOp(const std::string& op, const Tensor* t, Backend& backend, int64_t& count) {
  if (op == "plain_bag") {  // table, ids, offsets, out
    backend.Run(PoolBagsArgs{BagsOf(t[1], t[2]), PlainLayout(t[0].rows, t[0].cols), t[0].floats(),
                             t[3].floats()});
  } else if (op == "bag") {  // pool, ids, offsets, out
    backend.Run(
        PoolBagsArgs{BagsOf(t[1], t[2]), LayoutOf(t[0], t[3].cols), t[0].floats(), t[3].floats()});
  } else if (op == "bag_grad") {  // grad, ids, offsets, rows, values with room for the pool
    const auto allocate = [&](int64_t rows) {
      count = rows;
      return SparseRows{static_cast<int64_t*>(t[3].data),
                        {t[4].data, DType::kFloat32, rows, t[4].cols}};
    };
    backend.Run(
        PoolGradArgs{BagsOf(t[1], t[2]), LayoutOf(t[4], t[0].cols), t[0].floats(), allocate});
  } else if (op == "pack8" || op == "pack4") {  // table, out
    backend.Run(PackRowsArgs{t[0].floats(), op == "pack8" ? 8 : 4, t[1].As(DType::kUInt8)});
  } else if (op == "packed_bag8" || op == "packed_bag4") {  // packed, ids, offsets, out
    backend.Run(PackedBagsArgs{BagsOf(t[1], t[2]), PlainLayout(t[0].rows, t[3].cols), 1,
                               t[0].As(DType::kUInt8), op == "packed_bag8" ? 8 : 4, t[3].floats()});
  } else if (op == "collection") {  // tables, ids, out
    backend.Run(LookupFeaturesArgs{CollectionOf(t[0], t[1], t[2])});
  } else if (op == "collection_adam") {  // tables, ids, grad, momentum, velocity
    StepFeaturesArgs step{CollectionOf(t[0], t[1], t[2]), {}, /*follows_lookup=*/true};
    for (int table = 0; table < t[1].rows; ++table) {
      const auto part = [&](int i) { return t[i].Part(table, t[1].rows); };
      step.updates.push_back(
          {UpdateRule::kAdam, kAdam, part(0).floats(), {part(3).data, part(4).data}, true});
    }
    backend.Run(step);
  } else if (op == "ftrl" || op == "adam") {  // var, its two slots, grad, indices
    const bool adam = op == "adam";
    const RowUpdate update{adam ? UpdateRule::kAdam : UpdateRule::kFtrl,
                           adam ? kAdam : kFtrl,
                           t[0].floats(),
                           {t[1].data, t[2].data},
                           adam};
    backend.Run(ApplyRowsArgs{update, t[3].floats(), t[4].indices()});
  } else if (op == "adagrad") {  // var, accum, grad, indices
    const RowUpdate update{UpdateRule::kRowwiseAdagrad, kAdagrad, t[0].floats(), {t[1].data}};
    backend.Run(ApplyRowsArgs{update, t[2].floats(), t[3].indices()});
  } else {
    return false;
  }
  return true;
}

// From query, key, value, row_splits, out and log_sums.
SequenceInputs SequencesOf(const Tensor* t) {
  const int64_t heads = t[5].cols;
  return {t[0].floats(),  t[1].floats(), t[2].floats(),
          t[3].indices(), heads,         1 / std::sqrt(t[0].cols / heads),
          /*causal=*/true};
}

bool RunRetrievalOp(const std::string& op, const Tensor* t, Backend& backend) {
  const auto contest = [&] { return SoftmaxInputs{t[0].floats(), t[1].floats(), t[2].indices()}; };
  if (op == "top_k") {  // queries, items, scores, indices
    backend.Run(TopKArgs{
        t[0].floats(), t[1].floats(), {}, {}, t[2].floats(), static_cast<int64_t*>(t[3].data)});
  } else if (op == "softmax_loss") {  // queries, items, targets, losses, log_sums
    backend.Run(SoftmaxLossArgs{contest(), t[3].data, t[4].data});
  } else if (op == "softmax_loss_grad") {  // the same, grad, and the two gradients
    backend.Run(SoftmaxLossGradArgs{contest(), t[3].data, t[4].data, t[5].data, t[6].floats(),
                                    t[7].floats()});
  } else if (op == "sequences") {
    backend.Run(SequenceAttentionArgs{SequencesOf(t), t[4].floats(), t[5].floats()});
  } else if (op == "sequences_grad") {  // the same, grad, and the three gradients
    backend.Run(SequenceAttentionGradArgs{SequencesOf(t), t[4].floats(), t[5].floats(),
                                          t[6].floats(), t[7].floats(), t[8].floats(),
                                          t[9].floats()});
  } else {
    return false;
  }
  return true;
}

bool RunOtherOp(const std::string& op, const Tensor* t, Backend& backend) {
  if (op == "rank" || op == "rank_input_grad") {  // x or grad, table, blocks, out
    backend.Run(RankAttentionArgs{TableOf(t[1]), t[0].floats(), t[2].floats(), op != "rank",
                                  t[3].floats()});
  } else if (op == "rank_blocks_grad") {  // x, table, grad, out
    backend.Run(RankBlocksGradArgs{TableOf(t[1]), t[0].floats(), t[2].floats(), t[3].floats()});
  } else if (op == "cast_int8" || op == "cast_bfloat16") {  // x, out
    const DType target = op == "cast_int8" ? DType::kInt8 : DType::kBFloat16;
    backend.Run(CastArgs{t[0].floats(), t[1].As(target), true, {20, 30, 0}});
  } else {
    return false;
  }
  return true;
}

}  // namespace

// Returns the number of rows in a sparse result, or 0, or -1 after printing an error.
extern "C" [[gnu::visibility("default")]] int64_t tso_run(const char* op, const Tensor* tensors,
                                                          const Tensor* scratch, void* stream) {
  try {
    Arena arena(*scratch);
    const auto backend = MakeBackend(arena, stream);
    int64_t count = 0;
    Check(RunGraphOp(op, tensors, *backend) || RunTableOp(op, tensors, *backend, count) ||
              RunRetrievalOp(op, tensors, *backend) || RunOtherOp(op, tensors, *backend),
          "there is no such op");
    return count;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", op, error.what());
    return -1;
  }
}

}  // namespace tso::cuda
