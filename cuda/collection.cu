// A collection needs no kernel of its own.
#include "cc/engine/collection_grad.h"
#include "cuda/device.cuh"

namespace tso::cuda {

// In hashed_bag.cu, packed.cu and apply_rows.cu.
void MaxBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags);
void SumPacked(Device& device, const AddressedRows& rows, int bits, const AddressedSums& sums);
void StepRows(Device& device, const AddressedRows& grads, const RowSteps& steps);

const Implement<LookupFeaturesArgs> kLookupFeatures(engine::Run);
const Implement<FeaturesGradArgs> kFeaturesGrad(engine::Run);
const Implement<StepFeaturesArgs> kStepFeatures(engine::Run);
const Implement<CheckFeaturesArgs> kCheckFeatures(engine::Run);
const Implement<FeatureRowsArgs> kFeatureRows(engine::Run);

}  // namespace tso::cuda
