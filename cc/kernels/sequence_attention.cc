// The OpKernels of attention within sequences, and of its gradients.
#include "cc/core/sequence_attention.h"

#include "cc/kernels/kernel.h"

namespace tso::kernels {
namespace {

class SequenceKernel : public Kernel {
 public:
  explicit SequenceKernel(Construction* c)
      : Kernel(c),
        causal_(Attr<bool>(c, "causal")),
        activation_(ChoiceAttr<Activation>(c, "activation", {"softmax", "silu"})) {}

 protected:
  SequenceInputs Read(const Call& call) const {
    const Tensor &query = call.Input("query", 3), &value = call.Input("value", 3);
    const Tensor& key = CheckShape("key", call.Input("key"), query.shape());
    const int64_t places = query.dim_size(0), heads = query.dim_size(1);
    CheckShape("value", value, ShapeOf({places, heads, value.dim_size(2)}));
    const Indices splits = IndicesOf(call.Input("row_splits", 1));
    Check(splits.size > 0, "`row_splits` must not be empty");
    CheckLimit("the number of places", places);
    CheckLimit("the number of heads", heads);
    CheckLimit("the size of `row_splits`", splits.size);
    return {RowsOf(query), RowsOf(key), RowsOf(value), splits, heads, call.FloatInput("scale"),
            causal_,       activation_};
  }

 private:
  bool causal_;
  Activation activation_;
};

class SequenceAttention : public SequenceKernel {
  using SequenceKernel::SequenceKernel;

  void Run(Call& call) const override {
    const SequenceInputs in = Read(call);
    call.backend().Run(
        SequenceAttentionArgs{in, RowsOf(call.Output(0, call.Input("value").shape())),
                              RowsOf(call.Output(1, ShapeOf({in.query.rows, in.heads})))});
  }
};

class SequenceAttentionGrad : public SequenceKernel {
  using SequenceKernel::SequenceKernel;

  void Run(Call& call) const override {
    const SequenceInputs in = Read(call);
    const TensorShape of_keys = call.Input("key").shape(), of_values = call.Input("value").shape();
    const auto given = [&](const char* name, const TensorShape& shape) {
      return RowsOf(CheckShape(name, call.Input(name), shape));
    };
    call.backend().Run(SequenceAttentionGradArgs{
        in, given("output", of_values), given("log_sums", ShapeOf({in.query.rows, in.heads})),
        given("grad", of_values), RowsOf(call.Output(0, of_keys)), RowsOf(call.Output(1, of_keys)),
        RowsOf(call.Output(2, of_values))});
  }
};

const Registration kSequenceKernels[] = {
    {"Tso>SequenceAttention", Make<SequenceAttention>, {"scale"}},
    {"Tso>SequenceAttentionGrad", Make<SequenceAttentionGrad>, {"scale"}},
};

}  // namespace
}  // namespace tso::kernels
