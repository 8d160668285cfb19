// Reads the inputs and attributes that the bags share.
#pragma once

#include "cc/core/hashed_bag.h"
#include "cc/kernels/kernel.h"

namespace tso::kernels {

struct PoolShape {
  int64_t rows, block;

  explicit PoolShape(const TensorShape& shape) {
    Check(shape.dims() == 1 || shape.dims() == 2,
          "`weights` must have shape [M] or [rows, block], but has shape ", shape);
    rows = shape.dim_size(0);
    block = shape.dims() == 2 ? shape.dim_size(1) : 1;
    CheckLimit("the length of `weights`", rows, kMaxTableRows);
  }

  static PoolShape FromInput(const Call& call) {
    const Tensor& sizes = call.Input("pool_shape", 1);
    return PoolShape(
        ShapeOf({static_cast<const int64_t*>(sizes.data()), size_t(sizes.NumElements())}));
  }
};

class HashAttrs {
 public:
  explicit HashAttrs(Construction* c)
      : dim_(Attr<int64_t>(c, "dim")),
        kind_(ChoiceAttr<HashKind>(c, "hash", {"mix", "linear", "none"})),
        seed_(Attr<int64_t>(c, "seed")) {}

  PoolLayout LayoutOf(PoolShape pool) const {
    if (kind_ == HashKind::kNone) {
      CheckLimit("the width of the table", pool.block);
      Check(dim_ == 0 || dim_ == pool.block, "`dim` = ", dim_, " must be the table's width, ",
            pool.block);
      return {SlotHash(kind_, 0, pool.rows), std::max<int64_t>(pool.block, 1), pool.block};
    }
    Check(pool.rows > 0 && pool.block > 0, "`weights` must not be empty");
    CheckLimit("`dim`", dim_);
    Check(kind_ == HashKind::kMix || seed_ == 0, "`seed` = ", seed_,
          " must be 0 with hash \"linear\"");
    return {SlotHash(kind_, seed_, pool.rows), pool.block, dim_};
  }

 private:
  int64_t dim_;
  HashKind kind_;
  int64_t seed_;
};

inline BagIds ReadIds(const Call& call) {
  CheckLimit("the number of `ids`", call.Input("ids").NumElements());
  const Tensor* padding = call.OptionalInput("padding_id");
  return {IndicesOf(call.Input("ids")), padding != nullptr,
          padding ? IndicesOf(CheckRank("padding_id", *padding, 0))[0] : 0};
}

// The bags of one call, and the shape that they give the result.
struct ShapedBags : Bags {
  TensorShape shape;

  ShapedBags(const Call& call, Combiner mode) : Bags{ReadIds(call)} {
    combiner = mode;
    if (const Tensor* starts = call.OptionalInput("offsets")) {
      call.Input("ids", 1);
      has_offsets = true;
      offsets = IndicesOf(CheckRank("offsets", *starts, 1));
      shape = starts->shape();
    } else if (combiner == Combiner::kSingle) {
      shape = call.Input("ids").shape();
    } else {
      auto sizes = CheckHasRows("ids", call.Input("ids")).shape().dim_sizes();
      sizes.pop_back();
      shape = ShapeOf(sizes);
    }
    count = shape.num_elements();
    CheckLimit("the number of bags", count);
  }

  void ReadWeights(const Call& call, tensorflow::DataType pool_type) {
    const Tensor* given = call.OptionalInput("per_id_weights");
    if (!given) return;
    Check(combiner != Combiner::kMax, "`per_id_weights` cannot be used with combiner \"max\"");
    Check(given->dtype() == AccumType(pool_type),
          "`per_id_weights` must be float64 for a float64 pool, and float32 for any other");
    weights = CheckShape("per_id_weights", *given, call.Input("ids").shape()).data();
  }

  Matrix ReadGrad(const Call& call, int64_t dim) const {
    return Reshaped(CheckShape("grad", call.Input("grad"), WithLastAxis(shape, dim)), count, dim);
  }
};

inline Combiner CombinerNamed(std::string_view name) {
  return Choice<Combiner>(name, {"sum", "mean", "sqrtn", "max", "single"});
}

inline Combiner CombinerAttr(Construction* c) {
  return CombinerNamed(Attr<std::string>(c, "combiner"));
}

}  // namespace tso::kernels
