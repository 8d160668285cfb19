// The OpKernels of messages of one operand and their gradients. They check shapes and allocate
// outputs, and leave the work and its threads to the device's back end.
#include "cc/core/send_recv.h"
#include "cc/kernels/edges.h"

namespace tso::kernels {
namespace {

class SendRecv : public Kernel {
 public:
  explicit SendRecv(Construction* c)
      : Kernel(c), reduction_(ReductionAttr(c)), with_counts_(Attr<bool>(c, "with_counts")) {}

 private:
  void Run(Call& call) const override {
    const Tensor& x = CheckHasRows("x", call.Input("x"));
    const int64_t out_size = call.SizeInput("out_size");
    const Edges edges = ReadEdges(call, x.dim_size(0), out_size);
    const Tensor& out = call.Output(0, ShapeWithRows(x.shape(), out_size));
    const Tensor& counts = call.Output(1, {with_counts_ ? out_size : 0});
    call.backend().Run(SendRecvArgs{edges, RowsOf(x), reduction_, RowsOf(out),
                                    with_counts_ ? static_cast<int32_t*>(counts.data()) : nullptr});
  }

  Reduction reduction_;
  bool with_counts_;
};

class SendRecvMeanGrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const Tensor& grad = CheckHasRows("grad", call.Input("grad"));
    const int64_t num_src = call.SizeInput("num_src");
    const Edges edges = ReadEdges(call, num_src, grad.dim_size(0));
    const Tensor& out = call.Output(0, ShapeWithRows(grad.shape(), num_src));
    call.backend().Run(SendSharesArgs{edges.Reversed(), RowsOf(grad), RowsOf(out)});
  }
};

class SendRecvExtremeGrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const Tensor& x = CheckHasRows("x", call.Input("x"));
    const Tensor& result = CheckHasRows("result", call.Input("result"));
    CheckShape("result", result, ShapeWithRows(x.shape(), result.dim_size(0)));
    const Tensor& grad = CheckShape("grad", call.Input("grad"), result.shape());
    const Edges edges = ReadEdges(call, x.dim_size(0), result.dim_size(0));
    call.backend().Run(SendMatchingArgs{edges.Reversed(), RowsOf(grad), RowsOf(result), RowsOf(x),
                                        RowsOf(call.Output(0, x.shape()))});
  }
};

const Registration kSendRecvKernels[] = {
    {"Tso>SendRecv", Make<SendRecv>, {"out_size"}},
    {"Tso>SendRecvMeanGrad", Make<SendRecvMeanGrad>, {"num_src"}},
    {"Tso>SendRecvExtremeGrad", Make<SendRecvExtremeGrad>},
};

}  // namespace
}  // namespace tso::kernels
