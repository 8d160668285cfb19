// The OpKernels that prepare an exchange between workers, and that take its result apart.
#include "cc/core/split_ids.h"
#include "cc/kernels/features.h"

namespace tso::kernels {
namespace {

class SplitIds : public Kernel {
 public:
  explicit SplitIds(Construction* c)
      : Kernel(c),
        features_(c),
        by_id_(Attr<std::vector<bool>>(c, "by_id")),
        workers_(Attr<int>(c, "workers")),
        num_features_(Attr<int>(c, "num_features")),
        num_tables_(Attr<int>(c, "num_tables")) {}

 private:
  void Run(Call& call) const override {
    const tensorflow::OpInputList ids = call.InputList("ids");
    CheckCount("ids", ids.size(), num_features_);
    CheckCount("by_id", by_id_.size(), num_tables_);
    CheckLimit("the number of tables times that of workers", int64_t{num_tables_} * workers_,
               1 << 24);
    std::vector<int64_t*> places;
    for (const Tensor& each : ids) places.push_back(Integers(call, places.size(), each.shape()));
    int64_t* counts = Integers(call, num_outputs() - 2, {workers_, num_tables_});
    auto& fault = *static_cast<tensorflow::tstring*>(call.Output(num_outputs() - 1, {}).data());
    const auto allocate = [&](int table, int64_t count) {
      return DistinctIds{Integers(call, num_features_ + table, {count}),
                         Integers(call, num_features_ + num_tables_ + table, {count})};
    };
    try {
      ShapedCollection collection = features_.ReadSized(call, std::nullopt);
      CheckCount("table_rows", collection.tables.size(), num_tables_);
      for (int f = 0; f < num_features_; ++f) collection.features[f].rows = places[f];
      call.backend().Run(SplitIdsArgs{std::move(collection), by_id_, workers_, counts, allocate});
    } catch (const InvalidArgument& error) {
      fault = error.what();
      std::fill_n(counts, workers_ * num_tables_, 0);
      for (int table = 0; table < num_tables_; ++table) allocate(table, 0);
    }
  }

  static int64_t* Integers(Call& call, int output, const TensorShape& shape) {
    return static_cast<int64_t*>(call.Output(output, shape).data());
  }

  FeatureAttrs features_;
  std::vector<bool> by_id_;
  int workers_, num_features_, num_tables_;
};

// How many rows each worker's message has of each part.
class Counts {
 public:
  Counts(const Call& call, int64_t parts) : parts_(parts) {
    const Tensor& counts = call.Input("counts", 2);
    workers_ = counts.dim_size(0);
    counts_ = IndicesOf(CheckShape("counts", counts, {workers_, parts}));
    for (int64_t i = 0; i < counts_.size; ++i) {
      Check(counts_[i] >= 0 && counts_[i] <= kMaxEntries, "`counts` has ", counts_[i],
            ", which is not in [0, ", kMaxEntries, "]");
    }
  }

  int64_t workers() const { return workers_; }

  int64_t Total(int64_t part) const {
    int64_t rows = 0;
    for (int64_t w = 0; w < workers_; ++w) rows += counts_[w * parts_ + part];
    return rows;
  }

  // Calls `copy(in a part, in a message, bytes)` for each piece, and for the rest of each message
  // with no part.
  template <class Copy>
  void ForEachPiece(const std::vector<const Tensor*>& parts, const Tensor& messages,
                    Copy copy) const {
    std::vector<char*> next;
    for (const Tensor* part : parts) next.push_back(static_cast<char*>(part->data()));
    for (int64_t w = 0, size = messages.dim_size(1) * sizeof(int32_t); w < workers_; ++w) {
      char *at = static_cast<char*>(messages.data()) + w * size, *end = at + size;
      for (int64_t p = 0; p < parts_; ++p) {
        const int64_t rows = counts_[w * parts_ + p];
        const int64_t bytes = rows ? parts[p]->TotalBytes() / parts[p]->dim_size(0) * rows : 0;
        Check(bytes <= end - at, "the rows for worker ", w, " do not fit a message of ", size,
              " bytes");
        if (bytes) copy(next[p], at, bytes);
        next[p] += bytes;
        at += bytes;
      }
      if (at < end) copy(nullptr, at, end - at);
    }
  }

 private:
  Indices counts_;
  int64_t workers_, parts_;
};

class PackMessages : public Kernel {
  using Kernel::Kernel;

  void Run(Call& call) const override {
    std::vector<const Tensor*> parts;
    for (const Tensor& part : call.InputList("parts"))
      parts.push_back(&CheckHasRows("parts", part));
    const Counts counts(call, parts.size());
    for (size_t p = 0; p < parts.size(); ++p) {
      CheckShape("parts", *parts[p], ShapeWithRows(parts[p]->shape(), counts.Total(p)));
    }
    const Tensor& messages = call.Output(0, ShapeOf({counts.workers(), call.SizeInput("words")}));
    counts.ForEachPiece(parts, messages, [](const char* part, char* message, int64_t bytes) {
      part ? std::memcpy(message, part, bytes) : std::memset(message, 0, bytes);
    });
  }
};

class UnpackMessages : public Kernel {
 public:
  explicit UnpackMessages(Construction* c)
      : Kernel(c), row_shapes_(Attr<std::vector<TensorShape>>(c, "row_shapes")) {}

 private:
  void Run(Call& call) const override {
    CheckCount("row_shapes", row_shapes_.size(), num_outputs());
    const Counts counts(call, num_outputs());
    const Tensor& messages = call.Input("messages", 2);
    CheckShape("messages", messages, ShapeWithRows(messages.shape(), counts.workers()));
    std::vector<const Tensor*> parts;
    for (int p = 0; p < num_outputs(); ++p) {
      auto sizes = row_shapes_[p].dim_sizes();
      sizes.insert(sizes.begin(), counts.Total(p));
      const TensorShape shape = ShapeOf(sizes);
      CheckLimit("the size of a part", shape.num_elements(), messages.TotalBytes());
      parts.push_back(&call.Output(p, shape));
    }
    counts.ForEachPiece(parts, messages, [](char* part, const char* message, int64_t bytes) {
      if (part) std::memcpy(part, message, bytes);
    });
  }

  std::vector<TensorShape> row_shapes_;
};

// TensorFlow's collectives between machines work in host memory.
const Registration kExchangeKernels[] = {
    {"Tso>SplitIds", Make<SplitIds>, {"sizes", "counts", "fault"}},
    {CpuOnly{}, "Tso>PackMessages", Make<PackMessages>},
    {CpuOnly{}, "Tso>UnpackMessages", Make<UnpackMessages>},
};

}  // namespace
}  // namespace tso::kernels
