// A collection needs no kernel of its own.
#include "cc/cpu/device.h"
#include "cc/engine/collection_grad.h"

namespace tso::cpu {

// In hashed_bag.cc, packed.cc and apply_rows.cc.
void MaxBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags);
void SumPacked(Device& device, const AddressedRows& rows, int bits, const AddressedSums& sums);
void StepRows(Device& device, const AddressedRows& grads, const RowSteps& steps);

const Implement<LookupFeaturesArgs> kLookupFeatures(engine::Run);
const Implement<FeaturesGradArgs> kFeaturesGrad(engine::Run);
const Implement<StepFeaturesArgs> kStepFeatures(engine::Run);
const Implement<CheckFeaturesArgs> kCheckFeatures(engine::Run);
const Implement<FeatureRowsArgs> kFeatureRows(engine::Run);

}  // namespace tso::cpu
