// Checks the attributes and shapes of a collection's features, and describes them to a back end.
#include "cc/kernels/features.h"

#include "cc/kernels/bags.h"

namespace tso::kernels {

int ShapedCollection::NumShards() const {
  int count = 0;
  for (const CollectionTable& table : tables) count += table.shards.size();
  return count;
}

int ShapedCollection::Count(Combiner combiner) const {
  return absl::c_count_if(features, [=](const Feature& f) { return f.combiner == combiner; });
}

TensorShape ShapedCollection::OwnShape(size_t feature) const {
  return WithLastAxis(bag_shapes[feature], Dim(feature));
}

std::vector<TensorShape> ShapedCollection::VectorShapes() const {
  std::vector<TensorShape> shapes;
  for (size_t f = 0; f < features.size(); ++f) shapes.push_back(OwnShape(f));
  if (!concat) return shapes;
  int64_t width = 0;
  for (const TensorShape& shape : shapes) {
    const int64_t own = ShapeWithRows(shape, 1).num_elements();
    CheckLimit("the width of a feature", own);
    width += own;
  }
  return {ShapeOf({features[0].examples, width})};
}

void ShapedCollection::PointAtVectors(const std::vector<const Tensor*>& vectors) {
  const Matrix first = RowsOf(*vectors[0]);
  vector_type = first.dtype;
  int64_t column = 0;
  for (size_t f = 0; f < features.size(); ++f) {
    features[f].vectors = vectors[concat ? 0 : f]->data();
    if (!concat || first.size() == 0) continue;
    features[f].vectors = static_cast<char*>(first.data) + column * FloatBytes(vector_type);
    features[f].stride = first.cols;
    column += OwnShape(f).num_elements() / first.rows;
  }
}

void SetRows(CollectionTable& table, int64_t rows) {
  Check(table.hash.kind() == HashKind::kNone, "a hashed table cannot grow");
  Check(rows >= table.shards.back().first_row && rows <= kMaxTableRows,
        "a table whose last shard starts at row ", table.shards.back().first_row, " cannot have ",
        rows, " rows");
  table.hash = SlotHash(HashKind::kNone, 0, rows);
}

FeatureAttrs::FeatureAttrs(Construction* c)
    : names_(Attr<std::vector<std::string>>(c, "names")),
      table_of_(Attr<std::vector<int64_t>>(c, "table_of")),
      max_lengths_(Attr<std::vector<int64_t>>(c, "max_lengths")),
      padding_ids_(Attr<std::vector<int64_t>>(c, "padding_ids")),
      keep_places_(Attr<std::vector<bool>>(c, "keep_places")),
      padded_(Attr<std::vector<bool>>(c, "padded")),
      ragged_(Attr<std::vector<bool>>(c, "ragged")),
      weighted_(Attr<std::vector<bool>>(c, "weighted")),
      table_grows_(Attr<std::vector<bool>>(c, "table_grows")),
      table_rows_(Attr<std::vector<int64_t>>(c, "table_rows")),
      table_dims_(Attr<std::vector<int64_t>>(c, "table_dims")),
      table_shards_(Attr<std::vector<int64_t>>(c, "table_shards")),
      table_seeds_(Attr<std::vector<int64_t>>(c, "table_seeds")),
      table_ids_(Attr<std::vector<std::string>>(c, "table_ids")),
      concat_(Attr<bool>(c, "concat")) {
  for (const std::string& name : Attr<std::vector<std::string>>(c, "combiners")) {
    combiners_.push_back(CombinerNamed(name));
  }
  if (keep_places_.empty()) keep_places_.resize(names_.size());
}

std::vector<CollectionTable> FeatureAttrs::Tables() const {
  const size_t count = table_rows_.size();
  CheckCount("table_dims", table_dims_.size(), count);
  CheckCount("table_shards", table_shards_.size(), count);
  CheckCount("table_ids", table_ids_.size(), count);
  CheckCount("table_seeds", table_seeds_.size(), count);
  std::vector<CollectionTable> tables;
  for (size_t t = 0; t < count; ++t) {
    constexpr int64_t kMaxShards = 1 << 16;
    const int64_t rows = CheckEntry("table_rows", table_rows_, t, 1, kMaxTableRows);
    const int64_t dim = CheckEntry("table_dims", table_dims_, t, 1, kMaxEntries);
    const int64_t shards = CheckEntry("table_shards", table_shards_, t, 1, Min(rows, kMaxShards));
    const HashKind kind = table_ids_[t] == "hash" ? HashKind::kMix : HashKind::kNone;
    tables.push_back(
        {SlotHash(kind, table_seeds_[t], rows), table_ids_[t] == "index_or_skip", dim});
    for (int64_t s = 0; s < shards; ++s)
      tables.back().shards.push_back({nullptr, rows * s / shards});
  }
  return tables;
}

Feature FeatureAttrs::FeatureOf(size_t number, const Tensor& ids, const Tensor* row_splits) const {
  Feature f{names_[number].c_str(),
            int(CheckEntry("table_of", table_of_, number, 0, table_rows_.size() - 1)),
            {IndicesOf(ids), padded_[number], padding_ids_[number]}};
  f.combiner = combiners_[number];
  f.max_length = CheckEntry("max_lengths", max_lengths_, number, 0,
                            f.combiner == Combiner::kSingle ? kMaxEntries : 0);
  f.keeps_places = keep_places_[number];
  f.is_list = ids.dims() == 1;
  Check(f.is_list || (ids.dims() == 2 && !row_splits), "the ids of feature '", f.name,
        "' must have shape [B] or [B, L], or be ragged, but have shape ", ids.shape());
  if (row_splits) {
    f.row_splits = IndicesOf(CheckRank("row_splits", *row_splits, 1));
    Check(f.IsRagged(), "the `row_splits` of feature '", f.name, "' must not be empty");
    Check(!concat_ || !f.HasBagPerId(), "feature '", f.name,
          "' is ragged and not pooled, so `concat` needs its `max_length`");
  }
  f.examples = row_splits ? f.row_splits.size - 1 : ids.dim_size(0);
  f.length = f.is_list ? 1 : ids.dim_size(1);
  CheckLimit("the number of examples", f.examples);
  CheckLimit("the number of bags", f.NumBags());
  return f;
}

ShapedCollection FeatureAttrs::Read(const Call& call,
                                    std::optional<tensorflow::DataType> weights_type) const {
  const tensorflow::OpInputList ids = call.InputList("ids"), splits = call.InputList("row_splits"),
                                weights = call.InputList("per_id_weights");
  const size_t count = ids.size();
  CheckCount("names", names_.size(), Max<size_t>(count, 1));
  CheckCount("table_of", table_of_.size(), count);
  CheckCount("combiners", combiners_.size(), count);
  CheckCount("max_lengths", max_lengths_.size(), count);
  CheckCount("keep_places", keep_places_.size(), count);
  CheckCount("padding_ids", padding_ids_.size(), count);
  CheckCount("padded", padded_.size(), count);
  CheckCount("ragged", ragged_.size(), count);
  CheckCount("weighted", weighted_.size(), count);
  CheckCount("ids", count, names_.size());
  CheckCount("row_splits", splits.size(), absl::c_count(ragged_, true));
  CheckCount("per_id_weights", weights.size(), absl::c_count(weighted_, true));

  ShapedCollection collection{{{}, Tables()}, {}, concat_};
  for (size_t number = 0, next_splits = 0, next_weights = 0; number < count; ++number) {
    Feature& f = collection.features.emplace_back(
        FeatureOf(number, ids[number], ragged_[number] ? &splits[next_splits++] : nullptr));
    const Feature& first = collection.features[0];
    Check(!concat_ || f.examples == first.examples, "`concat` needs one batch size, but feature '",
          f.name, "' has ", f.examples, " examples and feature '", first.name, "' has ",
          first.examples);
    collection.bag_shapes.push_back(f.max_length      ? TensorShape{f.examples, f.max_length}
                                    : f.HasBagPerId() ? ids[number].shape()
                                                      : TensorShape{f.examples});
    if (!weighted_[number]) continue;
    const Tensor& given = weights[next_weights++];
    Check(f.combiner != Combiner::kMax, "`per_id_weights` cannot be used with combiner \"max\"");
    Check(given.shape() == ids[number].shape(), "`per_id_weights` must have shape ",
          ids[number].shape(), ", but has shape ", given.shape(), ", in feature '", f.name, "'");
    if (!weights_type) continue;
    Check(given.dtype() == *weights_type,
          "`per_id_weights` must be float64 for float64 tables, and float32 for any other");
    f.weights = given.data();
  }
  return collection;
}

ShapedCollection FeatureAttrs::ReadSized(const Call& call,
                                         std::optional<tensorflow::DataType> weights_type) const {
  ShapedCollection collection = Read(call, weights_type);
  const Tensor* sizes = call.OptionalInput("sizes");
  if (sizes) CheckShape("sizes", *sizes, {int64_t(collection.tables.size())});
  for (size_t t = 0; t < collection.tables.size(); ++t) {
    if (!Grows(t)) continue;
    Check(sizes, "a table that grows needs `sizes`");
    SetRows(collection.tables[t], IndicesOf(*sizes)[t]);
  }
  return collection;
}

}  // namespace tso::kernels
