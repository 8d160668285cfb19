// The kernels of one op that another is built from too.
#pragma once

#include "cc/core/apply_rows.h"
#include "cc/core/hashed_bag.h"
#include "cuda/device.cuh"

namespace tso::cuda {

// In hashed_bag.cu.
void SumBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags,
             const void* divisors);
void MaxBags(Device& device, const PoolBagsArgs& args, const PoolRows& pool, const Runs& bags);

// In packed.cu.
void SumPacked(Device& device, const AddressedRows& rows, int bits, const AddressedSums& sums);

// In apply_rows.cu.
void StepRows(Device& device, const AddressedRows& grads, const RowSteps& steps);

}  // namespace tso::cuda
