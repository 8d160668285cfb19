// A collection's ops. A feature with one id for each example needs no sum, so its rows are copied.
#include "cc/cpu/device.h"
#include "cc/cpu/kernels/borrowed.h"
#include "cc/engine/collection_grad.h"

namespace tso::cpu {
namespace {

bool IsCopied(const Collection& collection, const Feature& f) {
  return !collection.bits && collection.table_type == collection.vector_type && !f.IsRagged() &&
         f.length == 1 && !f.max_length && !f.weights && f.combiner != Combiner::kMax;
}

// Examples whose stretch of a concatenation stays in the cache while all the features fill it.
constexpr int64_t kBlock = 32;

// One feature's rows for a block of examples.
class RowCopy {
 public:
  // Starts to fetch them. Returns whether every id is allowed.
  bool Find(const Collection& collection, const Feature& f, int64_t first) {
    const CollectionTable& table = collection.tables[f.table];
    const SlotHash hash = table.hash;
    const BagIds ids = f.ids;
    const int64_t bytes = bytes_ = collection.RowBytes(table.dim);
    const int shards = table.shards.size();
    const PoolRows pool{{table.shards[0].data, DType::kUInt8, hash.rows(), bytes},
                        shards > 1 ? table.shards.data() : nullptr,
                        shards};
    count_ = std::clamp<int64_t>(f.examples - first, 0, kBlock);
    stride_ = f.stride ? f.stride * FloatBytes(collection.vector_type) : bytes;
    out_ = static_cast<char*>(f.vectors) + Min(first, f.examples) * stride_;
    bool are_known = true;
    for (int64_t k = 0, count = count_; k < count; ++k) {
      const uint32_t row = hash(ids.values[first + k], 0);
      const bool is_padding = ids.IsPadding(first + k), reads = !is_padding && row < hash.rows();
      are_known &= reads || is_padding;
      rows_[k] = reads ? pool.Row<char>(row) : nullptr;
      __builtin_prefetch(rows_[k]);
    }
    for (int64_t k = 0; f.mask && k < count_; ++k) f.mask[first + k] = rows_[k];
    return are_known || table.skips_unknown;
  }

  void Copy() const {
    const int64_t bytes = bytes_;
    char* out = out_;
    for (int64_t k = 0; k < count_; ++k, out += stride_) {
      const char* row = rows_[k];
      if (!row) {
        std::memset(out, 0, bytes);
      } else if (bytes % 32 || bytes > 256) {
        std::memcpy(out, row, bytes);
      } else {  // A call would cost more than the copy.
        for (int64_t at = 0; at < bytes; at += 32) std::memcpy(out + at, row + at, 32);
      }
    }
  }

 private:
  const char* rows_[kBlock];
  char* out_ = nullptr;
  int64_t count_ = 0, bytes_ = 0, stride_ = 0;
};

// Returns whether every id was allowed.
bool CopyRows(Device& device, const Collection& collection, const std::vector<Feature>& features) {
  int64_t examples = 0;
  for (const Feature& f : features) examples = Max(examples, f.examples);
  std::atomic<bool> allowed = true;
  const double cost = 20.0 * kBlock * features.size();
  device.ForEachRange(CeilDiv(examples, kBlock), cost, [&](int, int64_t begin, int64_t end) {
    RowCopy copies[2];  // One feature's rows arrive while those of the one before are copied.
    int next = 0;
    for (int64_t block = begin; block < end; ++block) {
      for (const Feature& f : features) {
        if (!copies[next].Find(collection, f, block * kBlock)) allowed = false;
        copies[next ^= 1].Copy();
      }
    }
    copies[next ^ 1].Copy();
  });
  return allowed;
}

void LookUpFeatures(Device& device, const LookupFeaturesArgs& args) {
  const Collection& all = args.collection;
  std::vector<Feature> copied, summed;
  for (const Feature& f : all.features) (IsCopied(all, f) ? copied : summed).push_back(f);
  // The general path also says what is wrong with an id.
  if (copied.empty() || !CopyRows(device, all, copied)) return engine::Run(device, args);
  if (summed.empty()) return;
  engine::Run(device, LookupFeaturesArgs{{summed, all.tables, all.table_type, all.vector_type}});
}

}  // namespace

const Implement<LookupFeaturesArgs> kLookupFeatures(LookUpFeatures);
const Implement<FeaturesGradArgs> kFeaturesGrad(engine::Run);
const Implement<StepFeaturesArgs> kStepFeatures(engine::Run);
const Implement<CheckFeaturesArgs> kCheckFeatures(engine::Run);
const Implement<FeatureRowsArgs> kFeatureRows(engine::Run);

}  // namespace tso::cpu
