// The OpKernels of the softmax over edges and its gradient. They check shapes and allocate outputs,
// and leave the work and its threads to the device's back end.
#include "cc/core/edge_softmax.h"
#include "cc/kernels/edges.h"

namespace tso::kernels {
namespace {

class EdgeSoftmax : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const Tensor& scores = CheckHasRows("scores", call.Input("scores"));
    const Endpoints to = ReadDestinations(call, call.SizeInput("out_size"));
    CheckShape("scores", scores, ShapeWithRows(scores.shape(), to.index.size));
    call.backend().Run(
        EdgeSoftmaxArgs{to, RowsOf(scores), RowsOf(call.Output(0, scores.shape())),
                        RowsOf(call.Output(1, ShapeWithRows(scores.shape(), to.num_nodes)))});
  }
};

class EdgeSoftmaxGrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const Tensor& log_sums_grad = CheckHasRows("log_sums_grad", call.Input("log_sums_grad"));
    const Endpoints to = ReadDestinations(call, log_sums_grad.dim_size(0));
    const TensorShape shape = ShapeWithRows(log_sums_grad.shape(), to.index.size);
    call.backend().Run(
        EdgeSoftmaxGradArgs{to, RowsOf(CheckShape("shares", call.Input("shares"), shape)),
                            RowsOf(CheckShape("grad", call.Input("grad"), shape)),
                            RowsOf(log_sums_grad), RowsOf(call.Output(0, shape))});
  }
};

const Registration kEdgeSoftmaxKernels[] = {
    {"Tso>EdgeSoftmax", Make<EdgeSoftmax>, {"out_size"}},
    {"Tso>EdgeSoftmaxGrad", Make<EdgeSoftmaxGrad>},
};

}  // namespace
}  // namespace tso::kernels
