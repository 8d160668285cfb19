// Gives the CPU the ops that write fresh rows, which the engine states as loops.
#include "cc/engine/fresh_rows.h"

#include "cc/cpu/device.h"

namespace tso::cpu {

const Implement<RenewRowsArgs> kRenewRows(engine::Run);
const Implement<FillArgs> kFill(engine::Run);

}  // namespace tso::cpu
