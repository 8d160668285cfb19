// Lookups in one pass over the ids, for the kinds of feature that need no more. The engine's
// general path takes the other kinds, and says what is wrong with a bad id.
#pragma once

#include "cc/core/collection.h"
#include "cc/cpu/device.h"

namespace tso::cpu {

// The ids of one example. The last of a feature's splits may be left out, as in a bag's offsets.
inline int64_t FirstIdOf(const Feature& f, int64_t example) {
  if (!f.IsRagged()) return example * f.length;
  return example < f.row_splits.size ? f.row_splits[example] : f.ids.values.size;
}

inline PoolRows BytesOf(const Collection& collection, const CollectionTable& table) {
  const int shards = table.shards.size();
  return {{table.shards[0].data, DType::kUInt8, table.hash.rows(), collection.RowBytes(table.dim)},
          shards > 1 ? table.shards.data() : nullptr,
          shards};
}

// How many bytes apart the vectors of a feature's examples lie.
inline int64_t StrideOf(const Collection& collection, const Feature& f) {
  return (f.stride ? f.stride : collection.tables[f.table].dim) *
         FloatBytes(collection.vector_type);
}

// Returns the features that are left to do, which after a bad id are all of them.
std::vector<Feature> LookUpDirectly(Device& device, const Collection& collection);

// The same for the bags of one plain table, whose rows have `bits` if it is packed. Returns whether
// they are done.
bool PoolDirectly(Device& device, const Bags& bags, const CollectionTable& table, int bits,
                  Matrix out);

// These return whether every id was allowed. They are in copy_rows.cc, addressed.cc and packed.cc.
bool CopyRows(Device& device, const Collection& collection, const std::vector<Feature>& features);
bool SumDirectly(Device& device, const Collection& collection,
                 const std::vector<Feature>& features);
bool SumPackedDirectly(Device& device, const Collection& collection,
                       const std::vector<Feature>& features);

// No bag that is summed directly is longer, so none needs cutting into chunks.
inline constexpr int64_t kLongestDirectBag = 1024;

}  // namespace tso::cpu
