// The boundary between the OpKernels and a device.
#pragma once

#include "cc/core/ftrl.h"
#include "cc/core/hashed_bag.h"
#include "cc/core/rank_attention.h"
#include "cc/core/send_recv.h"
#include "cc/core/stochastic_cast.h"

namespace tso {

// Device memory that is aligned to 64 bytes and lives until the op is done.
class ScratchAllocator {
 public:
  virtual ~ScratchAllocator() = default;

  template <class T>
  T* Allocate(int64_t count) {
    CheckLimit("the number of temporary elements", count, INT64_MAX / sizeof(T));
    return static_cast<T*>(AllocateBytes(count * sizeof(T)));
  }

 private:
  virtual void* AllocateBytes(int64_t bytes) = 0;  // Throws if there is no room.
};

// Every op on one device, for the length of one call. The caller checks shapes. The back end
// checks what lies in device memory, and throws before it writes any result.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual void Run(const PoolBagsArgs&) = 0;
  virtual void Run(const PoolGradArgs&) = 0;
  virtual void Run(const MaxPoolGradArgs&) = 0;
  virtual void Run(const BagDotsArgs&) = 0;
  virtual void Run(const BagSizesArgs&) = 0;
  virtual void Run(const PoolPositionsArgs&) = 0;
  virtual void Run(const FtrlArgs&) = 0;
  virtual void Run(const CastArgs&) = 0;
  virtual void Run(const SendRecvArgs&) = 0;
  virtual void Run(const SendSharesArgs&) = 0;
  virtual void Run(const SendMatchingArgs&) = 0;
  virtual void Run(const RankAttentionArgs&) = 0;
  virtual void Run(const RankBlocksGradArgs&) = 0;

  virtual void Copy(const void* from, void* to, int64_t bytes) = 0;
};

}  // namespace tso
