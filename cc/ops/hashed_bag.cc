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

#define TSO_LOOKUP                               \
  TSO_WEIGHTED_BAGS.TSO_HASH.Output("output: T") \
      .Output("max_indices: int64")              \
      .Attr(kFloatType)                          \
      .SetShapeFn(LookupShape)

#define TSO_DOTS                               \
  Input("grad: T")                             \
      .TSO_BAGS.TSO_HASH.Output("dots: Tdots") \
      .Attr(kFloatType)                        \
      .Attr("Tdots: {float, double}")          \
      .SetShapeFn(DotsShape)

REGISTER_OP("Tso>HashedBag").Input("weights: T").TSO_LOOKUP.Doc(R"doc(
Reads a vector for each id out of a pool or a plain table, and pools each bag.

`max_indices` holds the position of each winner in the flattened pool, and has no rows unless the
combiner is "max".
)doc");

REGISTER_OP("Tso>ResourceHashedBag").Input("weights: resource").TSO_LOOKUP.Doc(R"doc(
Tso>HashedBag on a variable.

It reads the variable in place, where reading it as a tensor might copy it.
)doc");

REGISTER_OP("Tso>HashedBagDots").Input("weights: T").TSO_DOTS.Doc(R"doc(
The dot product of each id's vector with its bag's row of `grad`.

The gradient of `per_id_weights` is made of these.
)doc");

REGISTER_OP("Tso>ResourceHashedBagDots").Input("weights: resource").TSO_DOTS.Doc(R"doc(
Tso>HashedBagDots on a variable, which it reads in place.
)doc");

REGISTER_OP("Tso>ShardedHashedBag")
    .Input("weights: N * resource")
    .Attr("N: int >= 1")
    .TSO_LOOKUP.Doc(R"doc(
Tso>HashedBag on the row shards of a pool.

They must all be variables on the op's device.
)doc");

REGISTER_OP("Tso>ShardedHashedBagDots")
    .Input("weights: N * resource")
    .Attr("N: int >= 1")
    .TSO_DOTS.Doc(R"doc(
Tso>HashedBagDots on the row shards of a pool, which are variables on the op's device.
)doc");

REGISTER_OP("Tso>HashedBagGrad")
    .Input("grad: T")
    .Input("pool_shape: int64")
    .TSO_WEIGHTED_BAGS.TSO_HASH.Output("rows: int64")
    .Output("values: T")
    .Attr(kFloatType)
    .SetShapeFn(SparseGradShape)
    .Doc(R"doc(
The gradient of the pool that Tso>HashedBag summed from.

It gives the rows that were read, unique and in order, and their values.
)doc");

REGISTER_OP("Tso>HashedBagMaxGrad")
    .Input("grad: T")
    .Input("pool_shape: int64")
    .Input("max_indices: int64")
    .Output("rows: int64")
    .Output("values: T")
    .Attr(kFloatType)
    .SetShapeFn(SparseGradShape)
    .Doc(R"doc(
The gradient of the pool for the combiner "max".

Each element of `grad` goes to its winner in `max_indices`. The rows are unique and in order.
)doc");

REGISTER_OP("Tso>BagSizes")
    .TSO_BAGS.Output("offset2bag: int64")
    .Output("bag_size: int64")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle bags;
      TF_RETURN_IF_ERROR(BagsShape(c, &bags));
      c->set_output(1, c->Vector(c->NumElements(bags)));
      return DotsShape(c);
    })
    .Doc(R"doc(
Gives each id's bag, and the number of ids in each bag that are no padding.
)doc");

REGISTER_OP("Tso>HashedPositions")
    .Input("pool_shape: int64")
    .TSO_IDS.TSO_HASH.Output("positions: int64")
    .SetShapeFn([](InferenceContext* c) {
      ShapeHandle out;
      TF_RETURN_IF_ERROR(WithWidth(c, IdsShape(c), &out));
      c->set_output(0, out);
      return absl::OkStatus();
    })
    .Doc(R"doc(
Gives the position of each element of each id's vector in the flattened pool, or -1 for padding.
)doc");

}  // namespace
}  // namespace tso::ops
