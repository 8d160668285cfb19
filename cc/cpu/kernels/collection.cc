// Gives the CPU a collection's ops. The usual features take direct.h for their lookup, and
// step_tables.h for their step. The rest is the engine's steps, which share their own work.
#include "cc/cpu/device.h"
#include "cc/cpu/kernels/direct.h"
#include "cc/cpu/kernels/shared_kernels.h"
#include "cc/cpu/kernels/step_tables.h"
#include "cc/engine/collection_grad.h"
#include "cc/engine/split_ids.h"

namespace tso::cpu {
namespace {

void LookUpFeatures(Device& device, const LookupFeaturesArgs& args) {
  const Collection& all = args.collection;
  const std::vector<Feature> rest = LookUpDirectly(device, all);
  if (rest.empty()) return;
  engine::Run(device,
              LookupFeaturesArgs{{rest, all.tables, all.table_type, all.vector_type, all.bits}});
}

void StepFeatures(Device& device, const StepFeaturesArgs& args) {
  if (!StepByTable(device, args)) engine::Run(device, args);
}

}  // namespace

const Implement<LookupFeaturesArgs> kLookupFeatures(LookUpFeatures);
const Implement<FeaturesGradArgs> kFeaturesGrad(engine::Run);
const Implement<StepFeaturesArgs> kStepFeatures(StepFeatures);
const Implement<CheckFeaturesArgs> kCheckFeatures(engine::Run);
const Implement<FeatureRowsArgs> kFeatureRows(engine::Run);
const Implement<SplitIdsArgs> kSplitIds(engine::Run);

}  // namespace tso::cpu
