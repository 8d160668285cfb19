// The OpKernels of rank attention, its gradients and its table. They check shapes and allocate
// outputs, and leave the work and its threads to the device's back end.
#include "cc/core/rank_attention.h"

#include "cc/kernels/kernel.h"

namespace tso::kernels {
namespace {

RankTable ReadTable(const Call& call, int64_t items) {
  const Tensor& cells = call.Input("rank_offset", 2);
  const int64_t width = cells.dim_size(1);
  Check(cells.dim_size(0) == items && width >= 3 && width % 2 == 1,
        "`rank_offset` must have shape [", items, ", 2 * max_rank + 1], but has shape ",
        cells.shape());
  CheckLimit("`max_rank`", width / 2, kMaxRank);
  CheckLimit("the size of `rank_offset`", cells.NumElements());
  return {IndicesOf(cells), items, width / 2};
}

int64_t NumBlockRows(const RankTable& table, int64_t features) {
  return ShapeOf({table.blocks(), features}).num_elements();
}

class RankAttention : public Kernel {
 public:
  explicit RankAttention(Construction* c) : Kernel(c), max_rank_(Attr<int64_t>(c, "max_rank")) {}

 private:
  void Run(Call& call) const override {
    const Matrix x = RowsOf(call.Input("x", 2));
    const RankTable table = ReadTable(call, x.rows);
    Check(max_rank_ == 0 || max_rank_ == table.max_rank, "`max_rank` = ", max_rank_,
          " does not match `rank_offset`, which has ", table.max_rank, " pairs");
    const Matrix blocks = RowsOf(call.Input("rank_param", 2));
    Check(blocks.rows == NumBlockRows(table, x.cols), "`rank_param` must have ", table.max_rank,
          " * ", table.max_rank, " * ", x.cols, " rows, but has ", blocks.rows);
    const Matrix out = RowsOf(call.Output(0, ShapeOf({x.rows, blocks.cols})));
    call.backend().Run(RankAttentionArgs{table, x, blocks, /*transposed=*/false, out});
  }

  int64_t max_rank_;
};

class RankAttentionInputGrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const Matrix grad = RowsOf(call.Input("grad", 2));
    const RankTable table = ReadTable(call, grad.rows);
    const Tensor& blocks = call.Input("rank_param", 2);
    const int64_t features = blocks.dim_size(0) / table.blocks();
    CheckShape("rank_param", blocks, ShapeOf({NumBlockRows(table, features), grad.cols}));
    const Matrix out = RowsOf(call.Output(0, ShapeOf({grad.rows, features})));
    call.backend().Run(RankAttentionArgs{table, grad, RowsOf(blocks), /*transposed=*/true, out});
  }
};

class RankAttentionParamGrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const Matrix x = RowsOf(call.Input("x", 2));
    const RankTable table = ReadTable(call, x.rows);
    const Matrix grad = RowsOf(call.Input("grad", 2));
    Check(grad.rows == x.rows, "`grad` must have ", x.rows, " rows, but has ", grad.rows);
    const Matrix out = RowsOf(call.Output(0, ShapeOf({NumBlockRows(table, x.cols), grad.cols})));
    call.backend().Run(RankBlocksGradArgs{table, x, grad, out});
  }
};

class MakeRankOffset : public Kernel {
 public:
  explicit MakeRankOffset(Construction* c) : Kernel(c), max_rank_(Attr<int64_t>(c, "max_rank")) {}

 private:
  void Run(Call& call) const override {
    const Tensor& pages = call.Input("page_ids", 1);
    const Tensor& ranks = CheckShape("ranks", call.Input("ranks"), pages.shape());
    CheckLimit("`max_rank`", max_rank_, kMaxRank);
    const TensorShape shape = ShapeOf({ranks.NumElements(), 2 * max_rank_ + 1});
    CheckLimit("the size of `rank_offset`", shape.num_elements());
    call.backend().Run(RankOffsetArgs{IndicesOf(pages), IndicesOf(ranks), max_rank_,
                                      static_cast<int32_t*>(call.Output(0, shape).data())});
  }

  int64_t max_rank_;
};

const Registration kRankAttentionKernels[] = {
    {"Tso>RankAttention", Make<RankAttention>},
    {"Tso>RankAttentionInputGrad", Make<RankAttentionInputGrad>},
    {"Tso>RankAttentionParamGrad", Make<RankAttentionParamGrad>},
    {CpuOnly{}, "Tso>MakeRankOffset", Make<MakeRankOffset>},
};

}  // namespace
}  // namespace tso::kernels
