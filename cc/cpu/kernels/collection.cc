// Gives the CPU a collection's ops. Features that can be looked up in one pass take direct.h. The
// others, and the gradients, take the engine's steps, which share their own work among threads.
#include "cc/cpu/device.h"
#include "cc/cpu/kernels/direct.h"
#include "cc/cpu/kernels/shared_kernels.h"
#include "cc/engine/collection_grad.h"

namespace tso::cpu {
namespace {

void LookUpFeatures(Device& device, const LookupFeaturesArgs& args) {
  const Collection& all = args.collection;
  const std::vector<Feature> rest = LookUpDirectly(device, all);
  if (rest.empty()) return;
  engine::Run(device,
              LookupFeaturesArgs{{rest, all.tables, all.table_type, all.vector_type, all.bits}});
}

}  // namespace

const Implement<LookupFeaturesArgs> kLookupFeatures(LookUpFeatures);
const Implement<FeaturesGradArgs> kFeaturesGrad(engine::Run);
const Implement<StepFeaturesArgs> kStepFeatures(engine::Run);
const Implement<CheckFeaturesArgs> kCheckFeatures(engine::Run);
const Implement<FeatureRowsArgs> kFeatureRows(engine::Run);

}  // namespace tso::cpu
