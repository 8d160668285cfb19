#include "cc/cpu/backend.h"

#include "cc/cpu/device.h"
#include "cc/cpu/scatter.h"
#include "cc/engine/engine.h"

namespace tso::cpu {
namespace {

class CpuEngine final : public engine::Engine<Device> {
 public:
  using Engine::Engine;
  using Engine::Run;

  void Run(const SendRecvArgs& args) override { Send(args); }
  void Run(const SendSharesArgs& args) override { Send(args); }
  void Run(const SendMatchingArgs& args) override { Send(args); }

 private:
  template <class Args>
  void Send(const Args& args) {
    if (!ScatterIsFaster(device_, args.edges, args.out)) return Engine::Run(args);
    engine::CheckEdges(device_, args.edges);
    Scatter(device_, args);
  }
};

}  // namespace

std::unique_ptr<Backend> MakeBackend(ScratchAllocator& scratch,
                                     std::unique_ptr<ThreadPool> threads) {
  return std::make_unique<CpuEngine>(scratch, std::move(threads));
}

}  // namespace tso::cpu
