// The OpKernels of packing rows and pooling packed ones. They check shapes and allocate outputs,
// and leave the work and its threads to the device's back end.
#include "cc/core/packed.h"

#include "cc/kernels/bags.h"
#include "cc/kernels/variables.h"

namespace tso::kernels {
namespace {

class PackRows : public Kernel {
 public:
  explicit PackRows(Construction* c) : Kernel(c), bits_(Attr<int>(c, "bits")) {}

 private:
  void Run(Call& call) const override {
    const ConstMatrix table = RowsOf(call.Input("table", 2));
    CheckLimit("the width of `table`", table.cols);
    CheckLimit("the length of `table`", table.rows, kMaxTableRows);
    const Tensor& packed = call.Output(0, ShapeOf({table.rows, PackedRowBytes(bits_, table.cols)}));
    call.backend().Run(PackRowsArgs{table, bits_, RowsOf(packed)});
  }

  int bits_;
};

class PackedBag : public Kernel {
 public:
  explicit PackedBag(Construction* c)
      : Kernel(c),
        combiner_(CombinerAttr(c)),
        hash_(c),
        is_plain_(Attr<std::string>(c, "hash") == "none"),
        bits_(Attr<int>(c, "bits")),
        dim_(Attr<int64_t>(c, "dim")),
        pool_rows_(Attr<int64_t>(c, "pool_rows")),
        block_(Attr<int64_t>(c, "block")),
        blocks_per_row_(is_plain_ ? 1 : Attr<int64_t>(c, "blocks_per_row")) {}

 private:
  void Run(Call& call) const override {
    ShapedBags bags(call, combiner_);
    bags.ReadWeights(call, tensorflow::DT_FLOAT);
    const ReadableInput input(call, "packed", tensorflow::DT_UINT8);
    const Tensor& packed = CheckRank("packed", *input.tensors()[0], 2);
    const PoolLayout layout = hash_.LayoutOf(PoolShape(UnpackedShape(packed)));
    const Tensor& out = call.Output(0, WithLastAxis(bags.shape, layout.dim));
    call.backend().Run(PackedBagsArgs{bags, layout, blocks_per_row_, RowsOf(packed), bits_,
                                      Reshaped(out, bags.count, layout.dim)});
  }

  TensorShape UnpackedShape(const Tensor& packed) const {
    const int64_t bytes = packed.dim_size(1), least = PackedRowBytes(bits_, 0);
    CheckLimit("the width of `packed`", bytes);
    Check(bytes >= least, "a row of `packed` has ", bytes, " bytes, but with ", bits_,
          " bits its scale and bias alone take ", least);
    const int64_t rows = is_plain_ ? packed.dim_size(0) : pool_rows_;
    const int64_t block = !is_plain_ ? block_ : dim_ ? dim_ : (bytes - least) * (8 / bits_);
    const int64_t width = ShapeOf({blocks_per_row_, block}).num_elements();
    CheckLimit("the width of the table", width);
    Check(bytes == PackedRowBytes(bits_, width), "a row of `packed` has ", bytes, " bytes, but ",
          width, " values of ", bits_, " bits take ", PackedRowBytes(bits_, width),
          ". Check `bits` and `dim`.");
    CheckShape("packed", packed, ShapeOf({CeilDiv(rows, blocks_per_row_), bytes}));
    return ShapeOf({rows, block});
  }

  Combiner combiner_;
  HashAttrs hash_;
  bool is_plain_;
  int bits_;
  int64_t dim_, pool_rows_, block_, blocks_per_row_;
};

const Registration kPackedKernels[] = {
    {"Tso>PackRows", Make<PackRows>},
    {"Tso>PackedBag", Make<PackedBag>, {"padding_id"}},
    {"Tso>ResourcePackedBag", Make<PackedBag>, {"packed", "padding_id"}},
};

}  // namespace
}  // namespace tso::kernels
