// Reads the inputs and attributes that the ops of a collection share.
#pragma once

#include "cc/core/collection.h"
#include "cc/kernels/kernel.h"

namespace tso::kernels {

struct ShapedCollection : Collection {
  std::vector<TensorShape> bag_shapes;  // For each feature, its result's shape less the last axis.
  bool concat;

  int64_t Dim(size_t feature) const { return tables[features[feature].table].dim; }
  int NumShards() const;
  int Count(Combiner combiner) const;
  TensorShape OwnShape(size_t feature) const;

  // One for each feature, or with `concat` one for all.
  std::vector<TensorShape> VectorShapes() const;
  void PointAtVectors(const std::vector<const Tensor*>& vectors);
};

// For a table that grows.
void SetRows(CollectionTable& table, int64_t rows);

class FeatureAttrs {
 public:
  explicit FeatureAttrs(Construction* c);

  // Weights must have `weights_type`. Without one, they are checked for their shape and left out.
  ShapedCollection Read(const Call& call, std::optional<tensorflow::DataType> weights_type) const;

  // The same, for an op that takes `sizes`.
  ShapedCollection ReadSized(const Call& call,
                             std::optional<tensorflow::DataType> weights_type) const;

  bool Grows(size_t table) const { return table < table_grows_.size() && table_grows_[table]; }

 private:
  std::vector<CollectionTable> Tables() const;
  Feature FeatureOf(size_t number, const Tensor& ids, const Tensor* row_splits) const;

  std::vector<std::string> names_;
  std::vector<int64_t> table_of_, max_lengths_, padding_ids_;
  std::vector<Combiner> combiners_;
  std::vector<bool> keep_places_, padded_, ragged_, weighted_, table_grows_;
  std::vector<int64_t> table_rows_, table_dims_, table_shards_, table_seeds_;
  std::vector<std::string> table_ids_;
  bool concat_;
};

}  // namespace tso::kernels
