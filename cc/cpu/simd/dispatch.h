// Highway's configuration, to be included before Highway. TensorFlow ships its headers without its
// run-time dispatcher, so TSO_DISPATCH picks among the targets itself.
#pragma once

#include "cc/cpu/simd/instruction_set.h"

#define HWY_DISABLE_PCLMUL_AES
#define HWY_IS_DEBUG_BUILD 0  // Its assertions need the library that is not shipped.

#ifdef __x86_64__
#define HWY_BASELINE_TARGETS HWY_SSE2
#define HWY_DISABLED_TARGETS ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2)
#define TSO_DISPATCH(function)                      \
  (ActiveSimd() == Simd::kAvx512 ? N_AVX3::function \
   : ActiveSimd() == Simd::kAvx2 ? N_AVX2::function \
                                 : N_SSE2::function)
#else
// On Arm that is NEON. The kernels count lanes at compile time, which SVE does not allow.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#define HWY_COMPILE_ONLY_STATIC
#define TSO_DISPATCH(function) HWY_STATIC_DISPATCH(function)
#endif
