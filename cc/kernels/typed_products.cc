// The OpKernels of the products by an edge's type and their gradient. They check shapes and
// allocate outputs, and leave the work and its threads to the device's back end.
#include "cc/core/block_products.h"
#include "cc/kernels/edges.h"

namespace tso::kernels {
namespace {

TypedEdges ReadTypedEdges(const Call& call, int64_t num_src, int64_t num_dst, int64_t num_types) {
  Check(num_types >= 1 && num_types <= kMaxEntries, "the number of edge types, ", num_types,
        ", is not in [1, ", kMaxEntries, "]");
  const Edges edges = ReadEdges(call, num_src, num_dst);
  return {edges, IndicesOf(CheckShape("edge_type", call.Input("edge_type"), {edges.size()})),
          num_types};
}

class TypedProducts : public Kernel {
 public:
  explicit TypedProducts(Construction* c) : Kernel(c), transposed_(Attr<bool>(c, "transposed")) {}

 private:
  void Run(Call& call) const override {
    const Tensor& kernel = call.Input("kernel", 3);
    const int64_t depth = kernel.dim_size(transposed_ ? 2 : 1),
                  width = kernel.dim_size(transposed_ ? 1 : 2);
    const int64_t rows = call.Input("x", 2).dim_size(0), size = call.SizeInput("out_size");
    const Matrix x = RowsOf(CheckShape("x", call.Input("x"), ShapeOf({rows, depth})));
    const TypedEdges pairs = ReadTypedEdges(call, transposed_ ? size : rows,
                                            transposed_ ? rows : size, kernel.dim_size(0));
    const Matrix blocks =
        Reshaped(kernel, pairs.num_types * kernel.dim_size(1), kernel.dim_size(2));
    const Matrix out = RowsOf(call.Output(0, ShapeOf({size, width})));
    call.backend().Run(TypedProductsArgs{pairs, {x, blocks, transposed_, out}});
  }

  bool transposed_;
};

class TypedProductsKernelGrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const Matrix x = RowsOf(call.Input("x", 2)), grad = RowsOf(call.Input("grad", 2));
    const TypedEdges pairs = ReadTypedEdges(call, x.rows, grad.rows, call.SizeInput("num_types"));
    const Tensor& out = call.Output(0, ShapeOf({pairs.num_types, x.cols, grad.cols}));
    call.backend().Run(
        TypedBlocksGradArgs{pairs, {x, grad, Reshaped(out, pairs.num_types * x.cols, grad.cols)}});
  }
};

const Registration kTypedProductsKernels[] = {
    {"Tso>TypedProducts", Make<TypedProducts>, {"out_size"}},
    {"Tso>TypedProductsKernelGrad", Make<TypedProductsKernelGrad>, {"num_types"}},
};

}  // namespace
}  // namespace tso::kernels
