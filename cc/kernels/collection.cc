// The OpKernels of a collection's lookups, their checks, their gradient and the fused step. They
// check shapes and allocate outputs, and leave the work and its threads to the device's back end.
#include "cc/kernels/features.h"
#include "cc/kernels/updates.h"

namespace tso::kernels {
namespace {

class CollectionKernel : public Kernel {
 public:
  explicit CollectionKernel(Construction* c)
      : Kernel(c),
        table_type_(Attr<tensorflow::DataType>(c, "T")),
        vector_type_(Attr<tensorflow::DataType>(c, "Tvectors")),
        num_shards_(Attr<int>(c, "num_shards")),
        num_vectors_(Attr<int>(c, "num_vectors")),
        num_max_(Attr<int>(c, "num_max")),
        features_(c) {}

 protected:
  ShapedCollection Checked(ShapedCollection collection) const {
    Check(AccumType(table_type_) == AccumType(vector_type_),
          "`Tvectors` must be float64 for float64 tables, and for no others");
    collection.table_type = DTypeOf(table_type_);
    CheckCount("tables", num_shards_, collection.NumShards());
    CheckCount("vectors", num_vectors_, collection.concat ? 1 : collection.features.size());
    CheckCount("max_indices", num_max_, collection.Count(Combiner::kMax));
    return collection;
  }

  tensorflow::DataType table_type_, vector_type_;
  int num_shards_, num_vectors_, num_max_;
  FeatureAttrs features_;
};

class LookupFeatures : public CollectionKernel {
 public:
  explicit LookupFeatures(Construction* c)
      : CollectionKernel(c), bits_(Attr<int>(c, "bits")), num_sizes_(Attr<int>(c, "num_sizes")) {}

 private:
  void Run(Call& call) const override {
    ShapedCollection collection = Checked(features_.Read(call, AccumType(table_type_)));
    collection.bits = bits_;
    Check(!bits_ || (table_type_ == tensorflow::DT_FLOAT && num_max_ == 0),
          "with `bits`, `T` must be float32, and no combiner may be \"max\"");
    const int num_masks = collection.concat ? 0 : collection.Count(Combiner::kSingle);
    CheckCount("masks", num_outputs() - num_vectors_ - num_max_ - num_sizes_, num_masks);
    CheckLimit("`num_sizes`", num_sizes_, 1);
    Check(!bits_ || input_type(0) == tensorflow::DT_RESOURCE, "only variables may be packed");
    const ReadableInput shards(call, "tables", bits_ ? tensorflow::DT_UINT8 : table_type_);
    auto next_shard = shards.tensors().begin();
    const Tensor* sizes =
        num_sizes_ ? &call.Output(num_outputs() - 1, {int64_t(collection.tables.size())}) : nullptr;
    for (size_t t = 0; t < collection.tables.size(); ++t) {
      CollectionTable& table = collection.tables[t];
      if (features_.Grows(t)) {
        const Tensor& last = CheckRank("tables", *next_shard[table.shards.size() - 1], 2);
        SetRows(table, table.shards.back().first_row + last.dim_size(0));
      }
      if (sizes) static_cast<int64_t*>(sizes->data())[t] = table.hash.rows();
      for (size_t s = 0; s < table.shards.size(); ++s) {
        const int64_t width = bits_ ? collection.RowBytes(table.dim) : table.dim;
        const TensorShape shape = ShapeOf({table.RowsOfShard(s), width});
        table.shards[s].data = CheckShape("tables", **next_shard++, shape).data();
      }
    }

    std::vector<const Tensor*> vectors;
    for (const TensorShape& shape : collection.VectorShapes()) {
      vectors.push_back(&call.Output(vectors.size(), shape));
    }
    collection.PointAtVectors(vectors);
    int next_mask = num_vectors_, next_max = num_vectors_ + num_masks;
    for (size_t number = 0; number < collection.features.size(); ++number) {
      Feature& f = collection.features[number];
      if (f.combiner == Combiner::kSingle && !collection.concat) {
        f.mask = static_cast<bool*>(call.Output(next_mask++, collection.bag_shapes[number]).data());
      } else if (f.combiner == Combiner::kMax) {
        f.max_indices =
            static_cast<int64_t*>(call.Output(next_max++, collection.OwnShape(number)).data());
      }
    }
    call.backend().Run(LookupFeaturesArgs{std::move(collection)});
  }

  int bits_, num_sizes_;
};

class GradientKernel : public CollectionKernel {
 public:
  explicit GradientKernel(Construction* c)
      : CollectionKernel(c), frozen_(Attr<std::vector<bool>>(c, "table_frozen")) {}

 protected:
  ShapedCollection ReadWithGrads(const Call& call) const {
    ShapedCollection collection = Checked(features_.ReadSized(call, AccumType(table_type_)));
    CheckCount("table_frozen", frozen_.size(), collection.tables.size());
    for (size_t t = 0; t < frozen_.size(); ++t) collection.tables[t].frozen = frozen_[t];
    const tensorflow::OpInputList given = call.InputList("grads"),
                                  winners = call.InputList("max_indices");
    std::vector<const Tensor*> grads;
    for (const TensorShape& shape : collection.VectorShapes()) {
      grads.push_back(&CheckShape("grads", given[grads.size()], shape));
    }
    collection.PointAtVectors(grads);
    for (size_t number = 0, next_max = 0; number < collection.features.size(); ++number) {
      if (collection.features[number].combiner != Combiner::kMax) continue;
      collection.features[number].max_indices = static_cast<int64_t*>(
          CheckShape("max_indices", winners[next_max++], collection.OwnShape(number)).data());
    }
    return collection;
  }

 private:
  std::vector<bool> frozen_;
};

class LookupFeaturesGrad : public GradientKernel {
  using GradientKernel::GradientKernel;

  void Run(Call& call) const override {
    const auto allocate = [&](int shard, int64_t count, int64_t dim) {
      return SparseRows{static_cast<int64_t*>(call.Output(shard, {count}).data()),
                        RowsOf(call.Output(num_shards_ + shard, {count, dim}))};
    };
    call.backend().Run(FeaturesGradArgs{ReadWithGrads(call), allocate});
  }
};

class StepFeatures : public GradientKernel {
 public:
  explicit StepFeatures(Construction* c)
      : GradientKernel(c), rule_(c), follows_lookup_(Attr<bool>(c, "follows_lookup")) {}

 private:
  void Run(Call& call) const override {
    ShapedCollection collection = ReadWithGrads(call);
    const Updates updates(call, rule_, table_type_);
    size_t next = 0;
    for (size_t t = 0; t < collection.tables.size(); ++t) {
      const CollectionTable& table = collection.tables[t];
      for (size_t s = 0; !table.frozen && s < table.shards.size(); ++s, ++next) {
        if (next >= updates.each().size()) continue;
        const int64_t read = table.RowsOfShard(s), rows = updates.each()[next].var.rows;
        const Tensor& var = CheckRank("var", updates.Var(next), 2);
        const bool has_grown = features_.Grows(t) && rows >= read;
        CheckShape("var", var, ShapeOf({has_grown ? var.dim_size(0) : read, table.dim}));
        Check(rows >= read, "`slots` must have ", read, " rows, but have ", rows);
      }
    }
    CheckCount("var", updates.each().size(), next);
    if (updates.ChangeNothing()) return;
    call.backend().Run(StepFeaturesArgs{std::move(collection), updates.each(), follows_lookup_});
  }

  RuleAttrs rule_;
  bool follows_lookup_;
};

class CheckFeatures : public Kernel {
 public:
  explicit CheckFeatures(Construction* c) : Kernel(c), features_(c) {}

 private:
  void Run(Call& call) const override {
    call.backend().Run(CheckFeaturesArgs{features_.ReadSized(call, std::nullopt)});
  }

  FeatureAttrs features_;
};

class FeatureRows : public Kernel {
 public:
  explicit FeatureRows(Construction* c) : Kernel(c), features_(c) {}

 private:
  void Run(Call& call) const override {
    ShapedCollection collection = features_.ReadSized(call, std::nullopt);
    const int count = collection.features.size();
    CheckCount("rows", num_outputs() / 2, count);
    for (int number = 0; number < count; ++number) {
      Feature& f = collection.features[number];
      f.rows = static_cast<int64_t*>(call.Output(number, {f.ids.values.size}).data());
      f.offsets = static_cast<int64_t*>(call.Output(count + number, {f.NumBags()}).data());
    }
    call.backend().Run(FeatureRowsArgs{std::move(collection)});
  }

  FeatureAttrs features_;
};

const Registration kCollectionKernels[] = {
    {"Tso>LookupFeatures", Make<LookupFeatures>, {"tables", "sizes"}},
    {"Tso>LookupFetchedFeatures", Make<LookupFeatures>, {"sizes"}},
    {"Tso>LookupFeaturesGrad", Make<LookupFeaturesGrad>, {"sizes"}},
    {"Tso>StepFeatures",
     Make<StepFeatures>,
     {"var", "slots", "sizes", "lr", "settings", "decay", "key", "counter"}},
    {"Tso>CheckFeatures", Make<CheckFeatures>, {"sizes"}},
    {"Tso>FeatureRows", Make<FeatureRows>, {"sizes"}},
};

}  // namespace
}  // namespace tso::kernels
