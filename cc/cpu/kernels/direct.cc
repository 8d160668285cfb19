// Decides which features are looked up in one pass, and hands those to copy_rows.cc or direct-
// inl.h. Threads share the features whose bags have to be measured for that.
#include "cc/cpu/kernels/direct.h"

#include "cc/core/fast_paths.h"

namespace tso::cpu {
namespace {

enum class Path : char { kGeneral, kCopy, kSum };

bool HasShortValidBags(const Feature& f) {
  if (!f.IsRagged()) return f.length <= kLongestDirectBag;
  const int64_t last = f.row_splits.size - 1;
  const auto is_short = [](uint64_t begin, uint64_t end) {
    return end - begin <= kLongestDirectBag;
  };
  bool fine = f.row_splits[0] == 0 && FirstIdOf(f, f.examples) == f.ids.values.size &&
              is_short(f.row_splits[last], f.ids.values.size);
  for (int64_t b = 0; b < last; ++b) fine &= is_short(f.row_splits[b], f.row_splits[b + 1]);
  return fine;
}

Path PathOf(const Collection& collection, const Feature& f) {
  if (f.weights || f.max_length || f.combiner == Combiner::kMax) return Path::kGeneral;
  const bool has_one_id = !f.IsRagged() && f.length == 1;
  if (has_one_id && !collection.bits && collection.table_type == collection.vector_type) {
    return Path::kCopy;
  }
  const bool has_bag_per_example = f.combiner != Combiner::kSingle || has_one_id;
  return has_bag_per_example && HasShortValidBags(f) ? Path::kSum : Path::kGeneral;
}

}  // namespace

std::vector<Feature> LookUpDirectly(Device& device, const Collection& collection) {
  const std::vector<Feature>& all = collection.features;
  if (!IsOn(FastPath::kOnePassLookup)) return all;
  std::vector<Path> paths(all.size());
  device.ForEachRange(all.size(), all[0].row_splits.size, [&](int, int64_t begin, int64_t end) {
    for (int64_t f = begin; f < end; ++f) paths[f] = PathOf(collection, all[f]);
  });
  const auto on = [&](Path path) {
    std::vector<Feature> features;
    for (size_t f = 0; f < all.size(); ++f) {
      if (paths[f] == path) features.push_back(all[f]);
    }
    return features;
  };
  const auto sum = collection.bits ? SumPackedDirectly : SumDirectly;
  const bool are_allowed =
      CopyRows(device, collection, on(Path::kCopy)) && sum(device, collection, on(Path::kSum));
  return are_allowed ? on(Path::kGeneral) : all;
}

bool PoolDirectly(Device& device, const Bags& bags, const CollectionTable& table, int bits,
                  Matrix out) {
  if (table.hash.kind() != HashKind::kNone || out.size() == 0) return false;
  Feature f{"", 0, bags.ids, bags.has_offsets ? bags.offsets : Indices{}, bags.count};
  f.length = bags.ids.values.size / bags.count;
  f.combiner = bags.combiner;
  f.weights = bags.weights;
  f.vectors = out.data;
  return LookUpDirectly(device, {{f}, {table}, out.dtype, out.dtype, bits}).empty();
}

}  // namespace tso::cpu
