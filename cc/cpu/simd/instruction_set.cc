#include "cc/cpu/simd/instruction_set.h"

#include <strings.h>

#include <algorithm>
#include <cstdlib>

#include "cc/core/errors.h"

namespace tso::cpu {
namespace {

// The features are those that Highway compiles its AVX2 and AVX3 targets for.
Simd BestSimd() {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  if (avx2) return avx512 ? Simd::kAvx512 : Simd::kAvx2;
#endif
  return Simd::kBaseline;
}

Simd AllowedSimd() {
  const char* name = std::getenv("TSO_SIMD");
  if (!name || !*name) return Simd::kAvx512;
  for (Simd simd : {Simd::kBaseline, Simd::kAvx2, Simd::kAvx512}) {
    if (strcasecmp(name, SimdName(simd)) == 0) return simd;
  }
  throw InvalidArgument(Message("TSO_SIMD = '", name, "' is not one of avx512, avx2, baseline"));
}

}  // namespace

Simd ActiveSimd() {
  static const Simd active = std::min(BestSimd(), AllowedSimd());
  return active;
}

const char* SimdName(Simd simd) {
  constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};
  return kNames[static_cast<int>(simd)];
}

}  // namespace tso::cpu
