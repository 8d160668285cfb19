// Which instruction set the kernels run on.
#pragma once

namespace tso::cpu {

// The baseline is SSE2 on x86-64, and NEON on aarch64.
enum class Simd { kBaseline, kAvx2, kAvx512 };

// The best that the machine has, capped by TSO_SIMD. Throws if that names no instruction set.
Simd ActiveSimd();

const char* SimdName(Simd simd);

}  // namespace tso::cpu
