// Gives the GPU a collection's ops. They need no kernel of their own, since the engine states them
// as loops over ids and as reductions of addressed rows.
#include "cc/engine/collection_grad.h"
#include "cc/engine/split_ids.h"
#include "cuda/shared_kernels.cuh"

namespace tso::cuda {

const Implement<LookupFeaturesArgs> kLookupFeatures(engine::Run);
const Implement<FeaturesGradArgs> kFeaturesGrad(engine::Run);
const Implement<StepFeaturesArgs> kStepFeatures(engine::Run);
const Implement<CheckFeaturesArgs> kCheckFeatures(engine::Run);
const Implement<FeatureRowsArgs> kFeatureRows(engine::Run);
const Implement<SplitIdsArgs> kSplitIds(engine::Run);

}  // namespace tso::cuda
