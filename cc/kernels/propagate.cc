// The OpKernels of GCN's normalised sum. They check shapes and allocate outputs, and leave the work
// and its threads to the device's back end.
#include "cc/core/propagate.h"

#include "cc/kernels/edges.h"

namespace tso::kernels {
namespace {

class Propagate : public Kernel {
 public:
  explicit Propagate(Construction* c)
      : Kernel(c),
        self_loops_(Attr<bool>(c, "self_loops")),
        transposed_(Attr<bool>(c, "transposed")) {}

 private:
  void Run(Call& call) const override {
    const Tensor& x = CheckHasRows("x", call.Input("x"));
    const Edges edges = ReadEdges(call, x.dim_size(0), x.dim_size(0));
    call.backend().Run(PropagateArgs{edges, self_loops_, transposed_, RowsOf(x),
                                     RowsOf(call.Output(0, x.shape()))});
  }

  bool self_loops_, transposed_;
};

const Registration kPropagateKernel("Tso>Propagate", Make<Propagate>);

}  // namespace
}  // namespace tso::kernels
