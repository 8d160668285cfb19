// A feature with one id for each example needs no sum, so its rows are copied. Threads share blocks
// of examples.
#include "cc/cpu/kernels/direct.h"

namespace tso::cpu {
namespace {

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
    const PoolRows pool = BytesOf(collection, table);
    bytes_ = pool.whole.cols;
    count_ = std::clamp<int64_t>(f.examples - first, 0, kBlock);
    stride_ = StrideOf(collection, f);
    out_ = static_cast<char*>(f.vectors) + Min(first, f.examples) * stride_;
    // The hardware cannot follow as many lists as there are features.
    const int64_t id_bytes = ids.values.wide ? 8 : 4;
    const char* later = static_cast<const char*>(ids.values.data) + (first + kBlock) * id_bytes;
    for (int64_t at = 0; at < kBlock * id_bytes; at += 64) __builtin_prefetch(later + at);
    const int64_t fetched = Min<int64_t>(bytes_, 512);  // The hardware follows a longer row.
    bool are_known = true;
    for (int64_t k = 0, count = count_; k < count; ++k) {
      const uint32_t row = hash(ids.values[first + k], 0);
      const bool is_padding = ids.IsPadding(first + k), reads = !is_padding && row < hash.rows();
      are_known &= reads || is_padding;
      const char* row_or_first = pool.Row<char>(reads ? row : 0);
      rows_[k] = reads ? row_or_first : nullptr;
      for (int64_t at = 0; at < fetched; at += 64) {
        __builtin_prefetch(row_or_first + at);
        __builtin_prefetch(out_ + k * stride_ + at, /*write*/ 1);
      }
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
      } else if (bytes % 32 || bytes > 64) {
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

}  // namespace

bool CopyRows(Device& device, const Collection& collection, const std::vector<Feature>& features) {
  if (features.empty()) return true;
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

}  // namespace tso::cpu
