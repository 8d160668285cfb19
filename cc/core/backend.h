// The boundary between the OpKernels and a device.
#pragma once

#include "cc/core/edge_softmax.h"
#include "cc/core/ftrl.h"
#include "cc/core/hashed_bag.h"
#include "cc/core/messages.h"
#include "cc/core/rank_attention.h"
#include "cc/core/rowwise_adagrad.h"
#include "cc/core/scratch.h"
#include "cc/core/send_recv.h"
#include "cc/core/stochastic_cast.h"

namespace tso {

// Every op on one device, for the length of one call. The caller checks shapes, and the limits of
// any that size an output. The back end checks what lies in device memory and the limits of its own
// methods, and throws before it writes any result.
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
  virtual void Run(const RowwiseAdagradArgs&) = 0;
  virtual void Run(const CastArgs&) = 0;
  virtual void Run(const SendRecvArgs&) = 0;
  virtual void Run(const SendSharesArgs&) = 0;
  virtual void Run(const SendMatchingArgs&) = 0;
  virtual void Run(const GroupEdgesArgs&) = 0;
  virtual void Run(const SendUeRecvArgs&) = 0;
  virtual void Run(const SendUvArgs&) = 0;
  virtual void Run(const EdgeSoftmaxArgs&) = 0;
  virtual void Run(const EdgeSoftmaxGradArgs&) = 0;
  virtual void Run(const RankAttentionArgs&) = 0;
  virtual void Run(const RankBlocksGradArgs&) = 0;

  virtual void Copy(const void* from, void* to, int64_t bytes) = 0;
};

}  // namespace tso
