// Message passing without grouping: one thread adds each edge to its receiver, in the edges' order.
// For narrow rows and few threads that costs less than the grouping alone, and gives the same bits.
#pragma once

#include "cc/core/send_recv.h"
#include "cc/cpu/device.h"

namespace tso::cpu {

bool ScatterIsFaster(const Device& device, const Edges& edges, Matrix out);

// The indices must have been checked.
void Scatter(Device& device, const SendRecvArgs& args);
void Scatter(Device& device, const SendSharesArgs& args);
void Scatter(Device& device, const SendMatchingArgs& args);

}  // namespace tso::cpu
