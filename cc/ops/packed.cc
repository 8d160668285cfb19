#include "cc/core/packed.h"

#include "cc/core/limits.h"
#include "cc/ops/bags.h"

namespace tso::ops {
namespace {

absl::Status PackRowsShape(InferenceContext* c) {
  int64_t bits;
  ShapeHandle table;
  TF_RETURN_IF_ERROR(c->GetAttr("bits", &bits));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &table));
  const int64_t dim = c->Value(c->Dim(table, 1));
  const bool known = dim >= 0 && dim <= kMaxEntries && (bits == 8 || bits == 4);
  c->set_output(0, c->Matrix(c->Dim(table, 0),
                             known ? PackedRowBytes(bits, dim) : InferenceContext::kUnknownDim));
  return absl::OkStatus();
}

absl::Status PackedBagShape(InferenceContext* c) {
  ShapeHandle bags, out;
  TF_RETURN_IF_ERROR(BagsShape(c, &bags));
  TF_RETURN_IF_ERROR(WithWidth(c, bags, &out));
  c->set_output(0, out);
  return absl::OkStatus();
}

REGISTER_OP("Tso>PackRows")
    .Input("table: T")
    .Output("packed: uint8")
    .Attr(kFloatType)
    .Attr("bits: int")
    .SetShapeFn(PackRowsShape)
    .Doc(R"doc(
Packs each row as codes of 8 or 4 bits, a scale and a bias, in FBGEMM's row-wise layout.
)doc");

// A hashed pool is `[pool_rows, block]`, and each packed row holds `blocks_per_row` of its rows.
// Hash "none" ignores those three.
#define TSO_PACKED_LOOKUP                            \
  TSO_WEIGHTED_BAGS.TSO_HASH.Output("output: float") \
      .Attr("bits: int")                             \
      .Attr("pool_rows: int >= 0 = 0")               \
      .Attr("block: int >= 0 = 0")                   \
      .Attr("blocks_per_row: int >= 1 = 1")          \
      .SetShapeFn(PackedBagShape)

REGISTER_OP("Tso>PackedBag").Input("packed: uint8").TSO_PACKED_LOOKUP.Doc(R"doc(
Tso>HashedBag on packed rows, which are unpacked as they are summed.
)doc");

REGISTER_OP("Tso>ResourcePackedBag").Input("packed: resource").TSO_PACKED_LOOKUP.Doc(R"doc(
Tso>PackedBag on a variable, which it reads in place.
)doc");

}  // namespace
}  // namespace tso::ops
