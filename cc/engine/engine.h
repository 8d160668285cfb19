// Turns a Device into a Backend.
#pragma once

#include "cc/engine/edge_softmax.h"
#include "cc/engine/hashed_bag.h"
#include "cc/engine/hashed_bag_grad.h"
#include "cc/engine/messages.h"
#include "cc/engine/optimizers.h"
#include "cc/engine/rank_attention.h"
#include "cc/engine/send_recv.h"

namespace tso::engine {

template <class Device>
class Engine : public Backend {
 public:
  template <class... Resources>
  explicit Engine(Resources&&... resources) : device_(std::forward<Resources>(resources)...) {}

  void Run(const PoolBagsArgs& args) override { engine::Run(device_, args); }
  void Run(const PoolGradArgs& args) override { engine::Run(device_, args); }
  void Run(const MaxPoolGradArgs& args) override { engine::Run(device_, args); }
  void Run(const BagDotsArgs& args) override { engine::Run(device_, args); }
  void Run(const BagSizesArgs& args) override { engine::Run(device_, args); }
  void Run(const PoolPositionsArgs& args) override { engine::Run(device_, args); }
  void Run(const FtrlArgs& args) override { engine::Run(device_, args); }
  void Run(const RowwiseAdagradArgs& args) override { engine::Run(device_, args); }
  void Run(const CastArgs& args) override { device_.Cast(args); }
  void Run(const SendRecvArgs& args) override { engine::Run(device_, args); }
  void Run(const SendSharesArgs& args) override { engine::Run(device_, args); }
  void Run(const SendMatchingArgs& args) override { engine::Run(device_, args); }
  void Run(const GroupEdgesArgs& args) override { engine::Run(device_, args); }
  void Run(const SendUeRecvArgs& args) override { engine::Run(device_, args); }
  void Run(const SendUvArgs& args) override { engine::Run(device_, args); }
  void Run(const EdgeSoftmaxArgs& args) override { engine::Run(device_, args); }
  void Run(const EdgeSoftmaxGradArgs& args) override { engine::Run(device_, args); }
  void Run(const RankAttentionArgs& args) override { engine::Run(device_, args); }
  void Run(const RankBlocksGradArgs& args) override { engine::Run(device_, args); }

  void Copy(const void* from, void* to, int64_t bytes) override { device_.Copy(from, to, bytes); }

 protected:
  Device device_;
};

}  // namespace tso::engine
