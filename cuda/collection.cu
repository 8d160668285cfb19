// A collection needs no kernel of its own.
#include "cc/engine/collection_grad.h"
#include "cuda/borrowed.cuh"

namespace tso::cuda {

const Implement<LookupFeaturesArgs> kLookupFeatures(engine::Run);
const Implement<FeaturesGradArgs> kFeaturesGrad(engine::Run);
const Implement<StepFeaturesArgs> kStepFeatures(engine::Run);
const Implement<CheckFeaturesArgs> kCheckFeatures(engine::Run);
const Implement<FeatureRowsArgs> kFeatureRows(engine::Run);

}  // namespace tso::cuda
