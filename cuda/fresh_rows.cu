// Gives the GPU the ops that write fresh rows, which the engine states as loops.
#include "cc/engine/fresh_rows.h"

#include "cuda/device.cuh"

namespace tso::cuda {

const Implement<RenewRowsArgs> kRenewRows(engine::Run);
const Implement<FillArgs> kFill(engine::Run);

}  // namespace tso::cuda
