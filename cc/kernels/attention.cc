// The OpKernels of graph attention and its gradient. They check shapes and allocate outputs, and
// leave the work and its threads to the device's back end.
#include "cc/core/attention.h"

#include "cc/kernels/edges.h"

namespace tso::kernels {
namespace {

class AttentionKernel : public Kernel {
 public:
  explicit AttentionKernel(Construction* c) : Kernel(c), self_loops_(Attr<bool>(c, "self_loops")) {}

 protected:
  Attention Read(const Call& call) const {
    const Tensor &query = call.Input("query", 3), &value = call.Input("value", 3);
    const int64_t num_dst = query.dim_size(0), num_src = call.Input("key", 3).dim_size(0);
    const int64_t heads = query.dim_size(1), depth = query.dim_size(2), width = value.dim_size(2);
    Check(depth > 0 && width > 0, "the heads of `query` and `value` must not be empty");
    CheckLimit("the size of a query", ShapeOf({Max<int64_t>(heads, 1), depth}).num_elements());
    CheckLimit("the size of a value", ShapeOf({Max<int64_t>(heads, 1), width}).num_elements());
    Attention a{ReadEdges(call, num_src, num_dst),
                self_loops_,
                DTypeOf(query.dtype()),
                heads,
                depth,
                width};
    Check(a.edges.from.grouped() && a.edges.to.grouped(), "attention needs the groups of a Graph");
    Check(!self_loops_ || num_dst <= num_src, "self loops need a source for each of the ", num_dst,
          " destinations, but there are ", num_src);
    const int64_t messages = a.NumMessages();
    CheckLimit("the number of edges and loops", messages);
    const auto optional = [&](const char* name, absl::Span<const int64_t> shape) -> const void* {
      const Tensor* given = call.OptionalInput(name);
      return given ? CheckShape(name, *given, ShapeOf(shape)).data() : nullptr;
    };
    a.in = {query.data(),
            CheckShape("key", call.Input("key"), ShapeOf({num_src, heads, depth})).data(),
            CheckShape("value", value, ShapeOf({num_src, heads, width})).data(),
            optional("attention", {heads, depth}),
            optional("bias", {messages, heads}),
            optional("edge_key", {messages, heads, depth}),
            optional("edge_value", {messages, heads, width})};
    a.keep = optional("keep", {messages, heads});
    return a;
  }

 private:
  bool self_loops_;
};

class GraphAttention : public AttentionKernel {
 public:
  explicit GraphAttention(Construction* c)
      : AttentionKernel(c), with_shares_(Attr<bool>(c, "with_shares")) {}

 private:
  void Run(Call& call) const override {
    const Attention a = Read(call);
    const int64_t nodes = a.edges.to.num_nodes;
    void* out = call.Output(0, {nodes, a.heads, a.width}).data();
    void* log_sums = call.Output(1, {nodes, a.heads}).data();
    void* shares = call.Output(2, {with_shares_ ? a.NumMessages() : 0, a.heads}).data();
    call.backend().Run(AttentionArgs{a, out, log_sums, with_shares_ ? shares : nullptr});
  }

  bool with_shares_;
};

class GraphAttentionGrad : public AttentionKernel {
  using AttentionKernel::AttentionKernel;

  void Run(Call& call) const override {
    const Attention a = Read(call);
    const TensorShape per_head{a.edges.to.num_nodes, a.heads},
        like_out{a.edges.to.num_nodes, a.heads, a.width};
    AttentionGradArgs args{a, CheckShape("output", call.Input("output"), like_out).data(),
                           CheckShape("log_sums", call.Input("log_sums"), per_head).data(),
                           CheckShape("grad", call.Input("grad"), like_out).data()};
    if (const tensorflow::OpInputList of_shares = call.InputList("of_shares"); of_shares.size()) {
      CheckCount("of_shares", of_shares.size(), 2);
      args.shares_grad = CheckShape("of_shares", of_shares[0], {a.NumMessages(), a.heads}).data();
      args.shares_totals = CheckShape("of_shares", of_shares[1], per_head).data();
    }
    int next = 0;
    const auto like = [&](const char* name) -> void* {
      if (next >= 3 && !call.OptionalInput(name)) return nullptr;
      const TensorShape shape = call.context()->input(next).shape();
      return call.Output(next++, shape).data();
    };
    args.grads = {like("query"), like("key"),      like("value"),     like("attention"),
                  like("bias"),  like("edge_key"), like("edge_value")};
    call.backend().Run(args);
  }
};

const Registration kAttentionKernels[] = {
    {"Tso>GraphAttention", Make<GraphAttention>},
    {"Tso>GraphAttentionGrad", Make<GraphAttentionGrad>},
};

}  // namespace
}  // namespace tso::kernels
