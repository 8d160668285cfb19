#include "cc/ops/shapes.h"
#include "cc/ops/updates.h"

namespace tso::ops {
namespace {

// The lists from `names` to `weighted` have an entry for each feature, and those that start with
// `table_` one for each table. Only ragged features have `row_splits`, and only weighted ones
// `per_id_weights`. A `max_length` of 0 is none. `keep_places` is empty in a SavedModel of 0.2,
// where no feature does. Shard s of n starts at row `rows * s / n`. The last shard of a table
// that grows may have any number of rows, and `table_grows` is empty if none does.
#define TSO_FEATURES                                                      \
  Input("ids: Tids")                                                      \
      .Input("row_splits: Tsplits")                                       \
      .Input("per_id_weights: Tweights")                                  \
      .Attr("Tids: list({int32, int64})")                                 \
      .Attr("Tsplits: list({int32, int64}) >= 0")                         \
      .Attr("Tweights: list({float, double}) >= 0")                       \
      .Attr("names: list(string)")                                        \
      .Attr("table_of: list(int)")                                        \
      .Attr("combiners: list({'sum', 'mean', 'sqrtn', 'max', 'single'})") \
      .Attr("max_lengths: list(int)")                                     \
      .Attr("keep_places: list(bool) = []")                               \
      .Attr("padding_ids: list(int)")                                     \
      .Attr("padded: list(bool)")                                         \
      .Attr("ragged: list(bool)")                                         \
      .Attr("weighted: list(bool)")                                       \
      .Attr("table_rows: list(int)")                                      \
      .Attr("table_dims: list(int)")                                      \
      .Attr("table_shards: list(int)")                                    \
      .Attr("table_ids: list({'index', 'index_or_skip', 'hash'})")        \
      .Attr("table_seeds: list(int)")                                     \
      .Attr("table_grows: list(bool) = []")                               \
      .Attr("num_sizes: int >= 0 = 0")                                    \
      .Attr("concat: bool")

// For an op that reads no table. If any grows, `sizes` has the rows that each has by now.
#define TSO_SIZED_FEATURES TSO_FEATURES.Input("sizes: num_sizes * int64")

#define TSO_LOOKUPS                                      \
  TSO_FEATURES.Output("vectors: num_vectors * Tvectors") \
      .Output("masks: num_masks * bool")                 \
      .Output("max_indices: num_max * int64")            \
      .Output("sizes: num_sizes * int64")                \
      .Attr(kFloatType)                                  \
      .Attr(kVectorType)                                 \
      .Attr("num_shards: int >= 1")                      \
      .Attr("num_vectors: int >= 1")                     \
      .Attr("num_masks: int >= 0")                       \
      .Attr("num_max: int >= 0")                         \
      .Attr("bits: int = 0")                             \
      .SetShapeFn(LookupFeaturesShape)

constexpr char kVectorType[] = "Tvectors: {half, bfloat16, float, double}";

struct FeatureShape {
  ShapeHandle ids, bags;
  int64_t dim;
  std::string combiner;
};

absl::Status FeatureShapes(InferenceContext* c, std::vector<FeatureShape>* shapes) {
  std::vector<ShapeHandle> ids, splits;
  std::vector<int64_t> table_of, max_lengths, dims;
  std::vector<std::string> combiners;
  std::vector<bool> ragged;
  TF_RETURN_IF_ERROR(c->input("ids", &ids));
  TF_RETURN_IF_ERROR(c->input("row_splits", &splits));
  TF_RETURN_IF_ERROR(c->GetAttr("table_of", &table_of));
  TF_RETURN_IF_ERROR(c->GetAttr("max_lengths", &max_lengths));
  TF_RETURN_IF_ERROR(c->GetAttr("table_dims", &dims));
  TF_RETURN_IF_ERROR(c->GetAttr("combiners", &combiners));
  TF_RETURN_IF_ERROR(c->GetAttr("ragged", &ragged));
  const size_t known =
      std::min({ids.size(), table_of.size(), max_lengths.size(), combiners.size(), ragged.size()});
  for (size_t f = 0, next_splits = 0; f < known; ++f) {
    if (size_t(table_of[f]) >= dims.size() || dims[table_of[f]] < 0 || max_lengths[f] < 0) break;
    if (ragged[f] && next_splits == splits.size()) break;
    ShapeHandle list;
    TF_RETURN_IF_ERROR(c->WithRankAtLeast(ragged[f] ? splits[next_splits++] : ids[f], 1, &list));
    DimensionHandle examples = c->Dim(list, 0);
    if (ragged[f]) TF_RETURN_IF_ERROR(c->Subtract(examples, 1, &examples));
    const ShapeHandle bags = max_lengths[f]             ? c->Matrix(examples, max_lengths[f])
                             : combiners[f] == "single" ? ids[f]
                                                        : c->Vector(examples);
    shapes->push_back({ids[f], bags, dims[table_of[f]], combiners[f]});
  }
  if (shapes->size() == ids.size()) return absl::OkStatus();
  return absl::InvalidArgumentError("the attributes must describe each feature and its table");
}

absl::Status LookupFeaturesShape(InferenceContext* c) {
  std::vector<FeatureShape> features;
  bool concat;
  TF_RETURN_IF_ERROR(FeatureShapes(c, &features));
  TF_RETURN_IF_ERROR(c->GetAttr("concat", &concat));
  std::vector<ShapeHandle> vectors, masks, max_indices;
  DimensionHandle examples = c->UnknownDim(), total_width = c->MakeDim(0);
  for (const FeatureShape& f : features) {
    ShapeHandle own, per_example;
    TF_RETURN_IF_ERROR(c->Concatenate(f.bags, c->Vector(f.dim), &own));
    if (f.combiner == "max") max_indices.push_back(own);
    if (concat) {
      if (!c->ValueKnown(examples)) examples = c->Dim(own, 0);
      TF_RETURN_IF_ERROR(c->Subshape(own, 1, &per_example));
      TF_RETURN_IF_ERROR(c->Add(total_width, c->NumElements(per_example), &total_width));
    } else {
      vectors.push_back(own);
      if (f.combiner == "single") masks.push_back(f.bags);
    }
  }
  if (concat) vectors = {c->Matrix(examples, total_width)};
  TF_RETURN_IF_ERROR(c->set_output("vectors", vectors));
  TF_RETURN_IF_ERROR(c->set_output("masks", masks));
  return c->set_output("max_indices", max_indices);
}

absl::Status FeaturesGradShape(InferenceContext* c) {
  std::vector<int64_t> dims, shards;
  TF_RETURN_IF_ERROR(c->GetAttr("table_dims", &dims));
  TF_RETURN_IF_ERROR(c->GetAttr("table_shards", &shards));
  std::vector<ShapeHandle> rows, values;
  for (size_t t = 0; t < std::min(dims.size(), shards.size()) && dims[t] >= 0; ++t) {
    for (int64_t s = 0; s < std::min<int64_t>(shards[t], c->num_outputs()); ++s) {
      rows.push_back(c->Vector(c->UnknownDim()));
      values.push_back(c->Matrix(c->Dim(rows.back(), 0), dims[t]));
    }
  }
  TF_RETURN_IF_ERROR(c->set_output("rows", rows));
  return c->set_output("values", values);
}

absl::Status FeatureRowsShape(InferenceContext* c) {
  std::vector<FeatureShape> features;
  TF_RETURN_IF_ERROR(FeatureShapes(c, &features));
  std::vector<ShapeHandle> rows, offsets;
  for (const FeatureShape& f : features) {
    rows.push_back(c->Vector(c->NumElements(f.ids)));
    offsets.push_back(c->Vector(c->NumElements(f.bags)));
  }
  TF_RETURN_IF_ERROR(c->set_output("rows", rows));
  return c->set_output("offsets", offsets);
}

REGISTER_OP("Tso>LookupFeatures").Input("tables: num_shards * resource").TSO_LOOKUPS.Doc(R"doc(
Looks up and pools the bags of many features in many tables.

`tables` are the shards of each table in turn, and are packed unless `bits` is 0. `vectors` has a
tensor for each feature, or with `concat` one for all. Without `concat`, each feature of combiner
"single" has a mask. Each feature of combiner "max" has its `max_indices`. If a table grows,
`sizes` has the rows of each, for the gradient.
)doc");

REGISTER_OP("Tso>LookupFetchedFeatures").Input("tables: num_shards * T").TSO_LOOKUPS.Doc(R"doc(
Tso>LookupFeatures on tensors, such as the rows that other workers have sent.
)doc");

REGISTER_OP("Tso>LookupFeaturesGrad")
    .Input("grads: num_vectors * Tvectors")
    .Input("max_indices: num_max * int64")
    .TSO_SIZED_FEATURES.Output("rows: num_shards * int64")
    .Output("values: num_shards * T")
    .Attr("table_frozen: list(bool)")
    .Attr(kFloatType)
    .Attr(kVectorType)
    .Attr("num_shards: int >= 1")
    .Attr("num_vectors: int >= 1")
    .Attr("num_max: int >= 0")
    .SetShapeFn(FeaturesGradShape)
    .Doc(R"doc(
The gradient of each shard that Tso>LookupFeatures read.

Its rows are unique and in order. That of a frozen table has none.
)doc");

REGISTER_OP("Tso>StepFeatures")
    .Input("var: N * resource")
    .Input("slots: M * resource")
    .Input("grads: num_vectors * Tvectors")
    .Input("max_indices: num_max * int64")
    .TSO_SIZED_FEATURES.TSO_RULE.Attr("table_frozen: list(bool)")
    .Attr("T: {float}")
    .Attr("Tvectors: {float}")
    .Attr("num_shards: int >= 1")
    .Attr("num_vectors: int >= 1")
    .Attr("num_max: int >= 0")
    .Attr("follows_lookup: bool = false")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs)
    .Doc(R"doc(
Tso>LookupFeaturesGrad and Tso>ApplyRows in one pass, with the same bits.

The gradient is never written out. `var` has the shards that are not frozen. `follows_lookup` says
that Tso>LookupFeatures has accepted these ids. A GPU then does not wait for their check: should it
fail, nothing changes and nothing is raised.
)doc");

REGISTER_OP("Tso>CheckFeatures")
    .TSO_SIZED_FEATURES.SetIsStateful()
    .SetShapeFn(tensorflow::shape_inference::NoOutputs)
    .Doc(R"doc(
Raises whatever Tso>LookupFeatures would raise for these features, and reads no table.

It is stateful, or a graph's optimizer would drop it.
)doc");

REGISTER_OP("Tso>FeatureRows")
    .TSO_SIZED_FEATURES.Output("rows: num_features * int64")
    .Output("offsets: num_features * int64")
    .Attr("num_features: int >= 1")
    .SetShapeFn(FeatureRowsShape)
    .Doc(R"doc(
Gives each feature as the arguments of a plain bag whose padding is -1.

That is the row of each id, and where each bag starts.
)doc");

REGISTER_OP("Tso>SplitIds")
    .TSO_SIZED_FEATURES.Output("places: num_features * int64")
    .Output("distinct: num_tables * int64")
    .Output("repeats: num_tables * int64")
    .Output("counts: int64")
    .Output("fault: string")
    .Attr("by_id: list(bool)")
    .Attr("workers: int >= 1")
    .Attr("num_features: int >= 1")
    .Attr("num_tables: int >= 1")
    .SetShapeFn([](InferenceContext* c) {
      std::vector<ShapeHandle> ids;
      int64_t workers, tables;
      TF_RETURN_IF_ERROR(c->input("ids", &ids));
      TF_RETURN_IF_ERROR(c->GetAttr("workers", &workers));
      TF_RETURN_IF_ERROR(c->GetAttr("num_tables", &tables));
      for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->Vector(c->UnknownDim()));
      c->set_output(c->num_outputs() - 2, c->Matrix(workers, tables));
      c->set_output(c->num_outputs() - 1, c->Scalar());
      return c->set_output("places", ids);
    })
    .Doc(R"doc(
Lists what the features read of each table, without repeats and in the order of the owners.

An entry of `distinct` is a row's number on its owner, or for a table that is `by_id` the id itself.
`repeats` says how often each came, and `counts` how many each worker owns of each table. `places`
has each id's place in its table's list, or -1. What Tso>LookupFeatures would raise comes as `fault`,
with empty lists, so that the other workers can be told.
)doc");

}  // namespace
}  // namespace tso::ops
