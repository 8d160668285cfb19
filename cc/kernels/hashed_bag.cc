// The OpKernels of hashed and plain bags, their gradients and their details. They check shapes and
// allocate outputs, and leave the work and its threads to the device's back end.
#include "cc/kernels/bags.h"
#include "cc/kernels/variables.h"

namespace tso::kernels {
namespace {

using tensorflow::DataType;

// The `weights` of a call, locked if they are variables.
class Pool {
 public:
  Pool(Call& call, DataType dtype) : input_(call, "weights", dtype), shape_(first().shape()) {
    if (input_.tensors().size() == 1) return;
    int64_t rows = 0;
    for (const Tensor* shard : input_.tensors()) {
      CheckShape("weights", *shard, ShapeWithRows(first().shape(), PoolShape(shard->shape()).rows));
      shards_.push_back({shard->data(), rows});
      rows += shard->dim_size(0);
    }
    shape_ = PoolShape(ShapeWithRows(first().shape(), rows));
  }

  PoolShape shape() const { return shape_; }
  ConstMatrix rows() const { return Reshaped(first(), shape_.rows, shape_.block); }
  const std::vector<Shard>& shards() const { return shards_; }

 private:
  const Tensor& first() const { return *input_.tensors()[0]; }

  ReadableInput input_;
  PoolShape shape_;
  std::vector<Shard> shards_;
};

AllocateRows RowOutputs(Call& call, int64_t block) {
  return [&call, block](int64_t count) {
    return SparseRows{static_cast<int64_t*>(call.Output(0, {count}).data()),
                      RowsOf(call.Output(1, ShapeOf({count, block})))};
  };
}

class HashedBagKernel : public Kernel {
 public:
  explicit HashedBagKernel(Construction* c)
      : Kernel(c), dtype_(Attr<DataType>(c, "T")), combiner_(CombinerAttr(c)), hash_(c) {}

 protected:
  DataType dtype_;
  Combiner combiner_;
  HashAttrs hash_;
};

class HashedBag : public HashedBagKernel {
  using HashedBagKernel::HashedBagKernel;

  void Run(Call& call) const override {
    ShapedBags bags(call, combiner_);
    bags.ReadWeights(call, dtype_);
    const Pool pool(call, dtype_);
    const PoolLayout layout = hash_.LayoutOf(pool.shape());
    const Tensor& out = call.Output(0, WithLastAxis(bags.shape, layout.dim));
    const Tensor& winners =
        call.Output(1, {combiner_ == Combiner::kMax ? bags.count : 0, layout.dim});
    call.backend().Run(PoolBagsArgs{bags, layout, pool.rows(),
                                    Reshaped(out, bags.count, layout.dim),
                                    static_cast<int64_t*>(winners.data()), pool.shards()});
  }
};

class HashedBagGrad : public HashedBagKernel {
  using HashedBagKernel::HashedBagKernel;

  void Run(Call& call) const override {
    Check(combiner_ != Combiner::kMax, "the gradient of combiner \"max\" is HashedBagMaxGrad");
    ShapedBags bags(call, combiner_);
    bags.ReadWeights(call, dtype_);
    const PoolShape pool = PoolShape::FromInput(call);
    const PoolLayout layout = hash_.LayoutOf(pool);
    call.backend().Run(
        PoolGradArgs{bags, layout, bags.ReadGrad(call, layout.dim), RowOutputs(call, pool.block)});
  }
};

class HashedBagDots : public HashedBagKernel {
  using HashedBagKernel::HashedBagKernel;

  void Run(Call& call) const override {
    Check(output_type(0) == AccumType(dtype_),
          "`Tdots` must be float64 for a float64 pool, and float32 for any other");
    const ShapedBags bags(call, combiner_);
    const Pool pool(call, dtype_);
    const PoolLayout layout = hash_.LayoutOf(pool.shape());
    call.backend().Run(BagDotsArgs{bags, layout, pool.rows(), bags.ReadGrad(call, layout.dim),
                                   call.Output(0, {bags.ids.values.size}).data(), pool.shards()});
  }
};

class HashedBagMaxGrad : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    const PoolShape pool = PoolShape::FromInput(call);
    const Tensor& grad = call.Input("grad");
    const Indices winners = IndicesOf(call.Input("max_indices"));
    Check(pool.block > 0 || winners.size == 0,
          "`max_indices` must be empty for a table with no columns");
    Check(grad.NumElements() == winners.size, "`grad` must have the ", winners.size,
          " elements of `max_indices`, but has shape ", grad.shape());
    call.backend().Run(MaxPoolGradArgs{winners, Reshaped(grad, winners.size, 1), pool.rows,
                                       pool.block, RowOutputs(call, pool.block)});
  }
};

class BagSizes : public Kernel {
 public:
  explicit BagSizes(Construction* c) : Kernel(c), combiner_(CombinerAttr(c)) {}

 private:
  void Run(Call& call) const override {
    const ShapedBags bags(call, combiner_);
    call.backend().Run(
        BagSizesArgs{bags, static_cast<int64_t*>(call.Output(0, {bags.ids.values.size}).data()),
                     static_cast<int64_t*>(call.Output(1, {bags.count}).data())});
  }

  Combiner combiner_;
};

class HashedPositions : public Kernel {
 public:
  explicit HashedPositions(Construction* c) : Kernel(c), hash_(c) {}

 private:
  void Run(Call& call) const override {
    const BagIds ids = ReadIds(call);
    const PoolLayout layout = hash_.LayoutOf(PoolShape::FromInput(call));
    const Tensor& out = call.Output(0, WithLastAxis(call.Input("ids").shape(), layout.dim));
    call.backend().Run(PoolPositionsArgs{ids, layout, static_cast<int64_t*>(out.data())});
  }

  HashAttrs hash_;
};

const Registration kHashedBagKernels[] = {
    {"Tso>HashedBag", Make<HashedBag>, {"padding_id"}},
    {"Tso>ResourceHashedBag", Make<HashedBag>, {"weights", "padding_id"}},
    {"Tso>ShardedHashedBag", Make<HashedBag>, {"weights", "padding_id"}},
    {"Tso>HashedBagGrad", Make<HashedBagGrad>, {"pool_shape", "padding_id"}},
    {"Tso>HashedBagMaxGrad", Make<HashedBagMaxGrad>, {"pool_shape"}},
    {"Tso>HashedBagDots", Make<HashedBagDots>, {"padding_id"}},
    {"Tso>ResourceHashedBagDots", Make<HashedBagDots>, {"weights", "padding_id"}},
    {"Tso>ShardedHashedBagDots", Make<HashedBagDots>, {"weights", "padding_id"}},
    {"Tso>BagSizes", Make<BagSizes>, {"padding_id"}},
    {"Tso>HashedPositions", Make<HashedPositions>, {"pool_shape", "padding_id"}},
};

}  // namespace
}  // namespace tso::kernels
