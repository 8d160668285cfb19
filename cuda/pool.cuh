// Reading an id's vector out of the pool. Each thread hashes for itself: that takes less time than
// the load which it leads to.
#pragma once

#include "cc/core/hashed_bag.h"
#include "cuda/packs.cuh"

namespace tso::cuda {

template <class T>
struct PoolReader {
  BagIds ids;
  PoolLayout layout;
  PoolRows pool;

  // Columns are below 2^31, and 32-bit division is several times faster.
  __device__ uint32_t Block() const { return Min<int64_t>(layout.block, INT32_MAX); }

  __device__ uint32_t Slot(int64_t id, uint32_t col) const {
    return ids.has_padding && id == ids.padding_id ? kNoSlot : layout.hash(id, col / Block());
  }

  __device__ const T* Address(uint32_t slot, uint32_t col) const {
    return pool.Row<T>(slot) + col % Block();
  }
};

// Calls `visit(T{}, pack size)`, for a pool and a matrix with one row per bag.
template <class Visitor>
void VisitPool(ConstMatrix pool, ConstMatrix per_bag, Visitor visit) {
  VisitFloat(pool.dtype, [&](auto element) {
    VisitPackSize<decltype(element)>({pool.cols, per_bag.cols}, {pool.data, per_bag.data},
                                     [&](auto size) { visit(element, size); });
  });
}

}  // namespace tso::cuda
