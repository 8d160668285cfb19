// The OpKernels of the softmax loss and of the search, which both score queries against items.
#include "cc/core/softmax_loss.h"
#include "cc/core/top_k.h"
#include "cc/kernels/kernel.h"

namespace tso::kernels {
namespace {

std::pair<ConstMatrix, ConstMatrix> ReadQueriesAndItems(const Call& call) {
  const ConstMatrix queries = RowsOf(call.Input("queries", 2));
  const Tensor& items = call.Input("items", 2);
  CheckShape("items", items, ShapeOf({items.dim_size(0), queries.cols}));
  CheckLimit("the number of queries", queries.rows);
  CheckLimit("the number of items", items.dim_size(0));
  return {queries, RowsOf(items)};
}

SoftmaxInputs ReadSoftmaxInputs(const Call& call) {
  const auto [queries, items] = ReadQueriesAndItems(call);
  const Tensor *log_q = call.OptionalInput("log_q"), *ids = call.OptionalInput("item_ids");
  return {queries, items, IndicesOf(CheckShape("targets", call.Input("targets"), {queries.rows})),
          log_q ? CheckShape("log_q", *log_q, {items.rows}).data() : nullptr,
          ids ? IndicesOf(CheckShape("item_ids", *ids, {items.rows})) : Indices{}};
}

class SoftmaxLoss : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const SoftmaxInputs in = ReadSoftmaxInputs(call);
    call.backend().Run(SoftmaxLossArgs{in, call.Output(0, {in.queries.rows}).data(),
                                       call.Output(1, {in.queries.rows}).data()});
  }
};

class SoftmaxLossGrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const SoftmaxInputs in = ReadSoftmaxInputs(call);
    const auto of_queries = [&](const char* name) {
      return CheckShape(name, call.Input(name), {in.queries.rows}).data();
    };
    call.backend().Run(SoftmaxLossGradArgs{
        in, of_queries("losses"), of_queries("log_sums"), of_queries("grad"),
        RowsOf(call.Output(0, call.Input("queries").shape())),
        RowsOf(call.Output(1, call.Input("items").shape())),
        call.OptionalInput("log_q") ? call.Output(2, {in.items.rows}).data() : nullptr});
  }
};

class TopK : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const auto [queries, items] = ReadQueriesAndItems(call);
    const Tensor& excluded = call.Input("excluded", 1);
    CheckLimit("the size of `exclude`", excluded.NumElements());
    const Tensor& owners = CheckShape("excluded_for", call.Input("excluded_for"), excluded.shape());
    const TensorShape shape = ShapeOf({queries.rows, call.SizeInput("k")});
    CheckLimit("the number of queries times `k`", shape.num_elements());
    call.backend().Run(TopKArgs{queries, items, IndicesOf(owners), IndicesOf(excluded),
                                RowsOf(call.Output(0, shape)),
                                static_cast<int64_t*>(call.Output(1, shape).data())});
  }
};

const Registration kRetrievalKernels[] = {
    {"Tso>SoftmaxLoss", Make<SoftmaxLoss>},
    {"Tso>SoftmaxLossGrad", Make<SoftmaxLossGrad>},
    {"Tso>TopK", Make<TopK>, {"k"}},
};

}  // namespace
}  // namespace tso::kernels
