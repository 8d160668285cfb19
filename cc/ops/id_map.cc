#include "cc/ops/shapes.h"

namespace tso::ops {
namespace {

// cc/core/id_map.h describes a map's variables. `map_of`, `padding_ids` and `padded` have an entry
// for each feature, and `shared_rows` and `first_shared` one for each map. In a SavedModel of 0.2,
// `first_shared` is empty, and stands for the capacities.
#define TSO_MAPPED_IDS                         \
  Input("ids: Tids")                           \
      .Attr("N: int >= 1")                     \
      .Attr("Tids: list({int32, int64}) >= 0") \
      .Attr("num_features: int >= 0")          \
      .Attr("map_of: list(int)")               \
      .Attr("padding_ids: list(int)")          \
      .Attr("padded: list(bool)")              \
      .Attr("shared_rows: list(int)")          \
      .Attr("first_shared: list(int) = []")

// Only the maps whose `admit_after` is above 1 have `counters`. `repeats` is empty, or says for
// each feature how often each of its ids counts.
#define TSO_WAITING_IDS                      \
  Input("owners: N * resource")              \
      .Input("index: N * resource")          \
      .Input("clocks: N * resource")         \
      .Input("counters: M * resource")       \
      .TSO_MAPPED_IDS.Attr("M: int >= 0")    \
      .Input("repeats: num_repeats * int64") \
      .Attr("num_repeats: int >= 0 = 0")     \
      .Attr("admit_after: list(int)")        \
      .Attr("replaces: list(bool) = []")

absl::Status PairsOfUnknownLength(InferenceContext* c, int first) {
  for (int i = first; i < c->num_outputs(); ++i) c->set_output(i, c->Matrix(c->UnknownDim(), 2));
  return absl::OkStatus();
}

absl::Status RowsLikeIds(InferenceContext* c) {
  std::vector<ShapeHandle> ids;
  TF_RETURN_IF_ERROR(c->input("ids", &ids));
  return c->set_output("rows", ids);
}

REGISTER_OP("Tso>FindIds")
    .Input("owners: N * resource")
    .Input("index: N * resource")
    .TSO_MAPPED_IDS.Output("rows: num_features * int64")
    .SetShapeFn(RowsLikeIds)
    .Doc(R"doc(
Gives the row of each id in its dynamic table, and changes nothing.

An id that has no row gets a shared one, or -1 if the table has none. Padding gets -1.
)doc");

REGISTER_OP("Tso>PlanIds")
    .TSO_WAITING_IDS.Output("capacities: int64")
    .Output("sizes: int64")
    .Output("new_ids: int64")
    .Attr("names: list(string)")
    .Attr("max_rows: list(int)")
    .Attr("is_exact: bool")
    .SetShapeFn([](InferenceContext* c) {
      int64_t maps;
      TF_RETURN_IF_ERROR(c->GetAttr("N", &maps));
      for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->Vector(maps));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Says what capacity each map needs for Tso>AdmitIds on these ids, and changes nothing.

So the tables can grow first, and a lack of memory loses nothing. It fails if a table would have to
grow or replace a row, and its optimizer cannot follow. `sizes` are the ids that have a row.
`new_ids` are those that have earned one now, or unless `is_exact` may be 0 where they surely fit.
)doc");

REGISTER_OP("Tso>AdmitIds")
    .TSO_WAITING_IDS.Input("plan: num_plans * int64")
    .Output("rows: num_features * int64")
    .Output("newly_refuse: bool")
    .Output("fresh: num_fresh * int64")
    .Attr("is_training: bool")
    .Attr("num_plans: int >= 0 = 0")
    .Attr("num_fresh: int >= 0 = 0")
    .SetShapeFn([](InferenceContext* c) {
      int64_t maps, features;
      TF_RETURN_IF_ERROR(c->GetAttr("N", &maps));
      TF_RETURN_IF_ERROR(c->GetAttr("num_features", &features));
      c->set_output(features, c->Vector(maps));
      TF_RETURN_IF_ERROR(PairsOfUnknownLength(c, features + 1));
      return RowsLikeIds(c);
    })
    .Doc(R"doc(
Counts the ids, gives a row to those that have earned one, and then does as Tso>FindIds.

`plan` is the capacity that each map grows to first, and the most ids that each may hold. Beyond
that, a map that `replaces` takes the rows that were read longest ago. `fresh` has for each map the
rows that it gave, beside their keys. With `is_training`, each map's clock moves on. `newly_refuse`
says for each map whether this is the first call that it had no room for. A SavedModel of 0.2 has
no `plan` and no `fresh`, and clocks of three numbers.
)doc");

REGISTER_OP("Tso>TakeFreshRows")
    .Input("owners: N * resource")
    .Input("clocks: N * resource")
    .Output("fresh: N * int64")
    .Attr("N: int >= 1")
    .Attr("shared_rows: list(int)")
    .Attr("first_shared: list(int)")
    .SetShapeFn([](InferenceContext* c) { return PairsOfUnknownLength(c, 0); })
    .Doc(R"doc(
Gives the rows that have got an id since the last such call, beside their keys, for an optimizer.
)doc");

REGISTER_OP("Tso>FreeRows")
    .Input("owners: resource")
    .Input("index: resource")
    .Input("clocks: resource")
    .Input("rows: int64")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs)
    .Doc(R"doc(
Takes their ids from these rows of a dynamic table's map.
)doc");

REGISTER_OP("Tso>IndexOfIds")
    .Input("owners: int64")
    .Output("index: int32")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->Vector(c->UnknownDim()));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Gives the index that finds these owners of a dynamic table's rows.
)doc");

}  // namespace
}  // namespace tso::ops
