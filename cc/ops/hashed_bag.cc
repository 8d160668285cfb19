#include "cc/ops/bags.h"

namespace tso::ops {
namespace {

absl::Status LookupShape(InferenceContext* c) {
  std::string combiner;
  ShapeHandle bags, out;
  TF_RETURN_IF_ERROR(c->GetAttr("combiner", &combiner));
  TF_RETURN_IF_ERROR(BagsShape(c, &bags));
  TF_RETURN_IF_ERROR(WithWidth(c, bags, &out));
  c->set_output(0, out);
  TF_RETURN_IF_ERROR(
      WithWidth(c, c->Vector(combiner == "max" ? c->NumElements(bags) : c->MakeDim(0)), &out));
  c->set_output(1, out);
  return absl::OkStatus();
}

absl::Status SparseGradShape(InferenceContext* c) {
  ShapeHandle pool;
  TF_RETURN_IF_ERROR(c->MakeShapeFromShapeTensor(1, &pool));
  const DimensionHandle rows = c->UnknownDim();
  c->set_output(0, c->Vector(rows));
  c->set_output(1, c->Matrix(rows, c->Rank(pool) == 2   ? c->Dim(pool, 1)
                                   : c->Rank(pool) == 1 ? c->MakeDim(1)
                                                        : c->UnknownDim()));
  return absl::OkStatus();
}

absl::Status DotsShape(InferenceContext* c) {
  c->set_output(0, c->Vector(c->NumElements(IdsShape(c))));
  return absl::OkStatus();
}

// `max_indices` has no rows unless the combiner is "max".
#define TSO_LOOKUP                               \
  TSO_WEIGHTED_BAGS.TSO_HASH.Output("output: T") \
      .Output("max_indices: int64")              \
      .Attr(kFloatType)                          \
      .SetShapeFn(LookupShape)

// The dot product of each id's vector with its bag's row of `grad`.
#define TSO_DOTS                               \
  Input("grad: T")                             \
      .TSO_BAGS.TSO_HASH.Output("dots: Tdots") \
      .Attr(kFloatType)                        \
      .Attr("Tdots: {float, double}")          \
      .SetShapeFn(DotsShape)

// The resource forms read a variable in place, where reading it as a tensor might copy it.
REGISTER_OP("Tso>HashedBag").Input("weights: T").TSO_LOOKUP;
REGISTER_OP("Tso>ResourceHashedBag").Input("weights: resource").TSO_LOOKUP;
REGISTER_OP("Tso>HashedBagDots").Input("weights: T").TSO_DOTS;
REGISTER_OP("Tso>ResourceHashedBagDots").Input("weights: resource").TSO_DOTS;

// These read the row shards of a pool, which must all be on the op's device.
REGISTER_OP("Tso>ShardedHashedBag").Input("weights: N * resource").Attr("N: int >= 1").TSO_LOOKUP;
REGISTER_OP("Tso>ShardedHashedBagDots").Input("weights: N * resource").Attr("N: int >= 1").TSO_DOTS;

REGISTER_OP("Tso>HashedBagGrad")
    .Input("grad: T")
    .Input("pool_shape: int64")
    .TSO_WEIGHTED_BAGS.TSO_HASH.Output("rows: int64")
    .Output("values: T")
    .Attr(kFloatType)
    .SetShapeFn(SparseGradShape);

REGISTER_OP("Tso>HashedBagMaxGrad")
    .Input("grad: T")
    .Input("pool_shape: int64")
    .Input("max_indices: int64")
    .Output("rows: int64")
    .Output("values: T")
    .Attr(kFloatType)
    .SetShapeFn(SparseGradShape);

REGISTER_OP("Tso>BagSizes")
    .TSO_BAGS.Output("offset2bag: int64")
    .Output("bag_size: int64")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle bags;
      TF_RETURN_IF_ERROR(BagsShape(c, &bags));
      c->set_output(1, c->Vector(c->NumElements(bags)));
      return DotsShape(c);
    });

REGISTER_OP("Tso>HashedPositions")
    .Input("pool_shape: int64")
    .TSO_IDS.TSO_HASH.Output("positions: int64")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle out;
      TF_RETURN_IF_ERROR(WithWidth(c, IdsShape(c), &out));
      c->set_output(0, out);
      return absl::OkStatus();
    });

}  // namespace
}  // namespace tso::ops
