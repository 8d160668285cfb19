#include "cc/ops/shapes.h"

namespace tso::ops {
namespace {

// cc/core/id_map.h describes a map's variables. `map_of`, `padding_ids` and `padded` have an entry
// for each feature, and `shared_rows` one for each map.
#define TSO_MAPPED_IDS                         \
  Input("ids: Tids")                           \
      .Output("rows: num_features * int64")    \
      .Attr("N: int >= 1")                     \
      .Attr("Tids: list({int32, int64}) >= 0") \
      .Attr("num_features: int >= 0")          \
      .Attr("map_of: list(int)")               \
      .Attr("padding_ids: list(int)")          \
      .Attr("padded: list(bool)")              \
      .Attr("shared_rows: list(int)")

absl::Status RowsLikeIds(InferenceContext* c) {
  std::vector<ShapeHandle> ids;
  TF_RETURN_IF_ERROR(c->input("ids", &ids));
  return c->set_output("rows", ids);
}

REGISTER_OP("Tso>FindIds")
    .Input("owners: N * resource")
    .Input("index: N * resource")
    .TSO_MAPPED_IDS.SetShapeFn(RowsLikeIds)
    .Doc(R"doc(
Gives the row of each id in its dynamic table, and changes nothing.

An id that has no row gets a shared one, or -1 if the table has none. Padding gets -1.
)doc");

REGISTER_OP("Tso>AdmitIds")
    .Input("owners: N * resource")
    .Input("index: N * resource")
    .Input("clocks: N * resource")
    .Input("counters: M * resource")
    .TSO_MAPPED_IDS.Output("newly_refuse: bool")
    .Attr("M: int >= 0")
    .Attr("admit_after: list(int)")
    .Attr("is_training: bool")
    .SetShapeFn([](InferenceContext* c) {
      int64_t maps;
      TF_RETURN_IF_ERROR(c->GetAttr("N", &maps));
      c->set_output(c->num_outputs() - 1, c->Vector(maps));
      return RowsLikeIds(c);
    })
    .Doc(R"doc(
Counts the ids, gives a row to those that have earned one, and then does as Tso>FindIds.

Only the maps whose `admit_after` is above 1 have `counters`. With `is_training`, each map's clock
moves on. `newly_refuse` says for each map whether this is the first call that it had no room for.
)doc");

REGISTER_OP("Tso>EvictIds")
    .Input("owners: resource")
    .Input("index: resource")
    .Input("clocks: resource")
    .Input("unseen_for: int64")
    .Output("rows: int64")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->Vector(c->UnknownDim()));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Frees the rows of a dynamic table that none of its last `unseen_for` training calls read.

It rebuilds the index, and gives the freed rows in order.
)doc");

}  // namespace
}  // namespace tso::ops
