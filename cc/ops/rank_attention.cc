#include "cc/ops/shapes.h"

namespace tso::ops {
namespace {

// What the first three inputs, of which the second is `rank_offset`, say of the sizes.
struct Sizes {
  ShapeHandle first, third;
  DimensionHandle items, blocks;

  absl::Status Read(InferenceContext* c) {
    ShapeHandle table;
    TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &first));
    TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 2, &table));
    TF_RETURN_IF_ERROR(c->WithRank(c->input(2), 2, &third));
    TF_RETURN_IF_ERROR(c->Merge(c->Dim(first, 0), c->Dim(table, 0), &items));
    DimensionHandle max_rank;
    TF_RETURN_IF_ERROR(c->Divide(c->Dim(table, 1), 2, /*evenly_divisible=*/false, &max_rank));
    return c->Multiply(max_rank, max_rank, &blocks);
  }
};

REGISTER_OP("Tso>RankAttention")
    .Input("x: T")
    .Input("rank_offset: Tindices")
    .Input("rank_param: T")
    .Output("output: T")
    .Attr(kFloatType)
    .Attr("Tindices: {int32, int64}")
    .Attr("max_rank: int >= 0 = 0")  // 0 accepts whatever `rank_offset` has.
    .SetShapeFn([](InferenceContext* c) {
      Sizes sizes;
      TF_RETURN_IF_ERROR(sizes.Read(c));
      c->set_output(0, c->Matrix(sizes.items, c->Dim(sizes.third, 1)));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Gives each item the sum of its neighbours' rows, each times the block for their two ranks.

A row of `rank_offset` holds the item's own rank, and then pairs of a rank and a row of `x`.
)doc");

REGISTER_OP("Tso>RankAttentionInputGrad")
    .Input("grad: T")
    .Input("rank_offset: Tindices")
    .Input("rank_param: T")
    .Output("x_grad: T")
    .Attr(kFloatType)
    .Attr("Tindices: {int32, int64}")
    .SetShapeFn([](InferenceContext* c) {
      Sizes sizes;
      TF_RETURN_IF_ERROR(sizes.Read(c));
      DimensionHandle features;
      TF_RETURN_IF_ERROR(c->Divide(c->Dim(sizes.third, 0), sizes.blocks, true, &features));
      c->set_output(0, c->Matrix(sizes.items, features));
      return absl::OkStatus();
    })
    .Doc(R"doc(
The gradient of Tso>RankAttention's `x`.
)doc");

REGISTER_OP("Tso>RankAttentionParamGrad")
    .Input("x: T")
    .Input("rank_offset: Tindices")
    .Input("grad: T")
    .Output("rank_param_grad: T")
    .Attr(kFloatType)
    .Attr("Tindices: {int32, int64}")
    .SetShapeFn([](InferenceContext* c) {
      Sizes sizes;
      TF_RETURN_IF_ERROR(sizes.Read(c));
      DimensionHandle rows;
      TF_RETURN_IF_ERROR(c->Multiply(sizes.blocks, c->Dim(sizes.first, 1), &rows));
      c->set_output(0, c->Matrix(rows, c->Dim(sizes.third, 1)));
      return absl::OkStatus();
    })
    .Doc(R"doc(
The gradient of Tso>RankAttention's `rank_param`.
)doc");

REGISTER_OP("Tso>MakeRankOffset")
    .Input("page_ids: Tpages")
    .Input("ranks: Tranks")
    .Output("rank_offset: int32")
    .Attr("Tpages: {int32, int64}")
    .Attr("Tranks: {int32, int64}")
    .Attr("max_rank: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      int32_t max_rank;
      ShapeHandle items;
      TF_RETURN_IF_ERROR(c->GetAttr("max_rank", &max_rank));
      TF_RETURN_IF_ERROR(c->Merge(c->input(0), c->input(1), &items));
      TF_RETURN_IF_ERROR(c->WithRank(items, 1, &items));
      c->set_output(0, c->Matrix(c->Dim(items, 0), 2 * int64_t{max_rank} + 1));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Builds the table that Tso>RankAttention reads, from each item's page and rank.

Absent entries are -1. Two items of a page with the same rank are an error.
)doc");

}  // namespace
}  // namespace tso::ops
