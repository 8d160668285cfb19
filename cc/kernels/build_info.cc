// What Python asks the library directly, through ctypes.
#include "cc/core/fast_paths.h"
#include "cc/core/limits.h"
#include "cc/cpu/simd/instruction_set.h"

#ifdef TSO_CUDA_VERSION
#include "cuda/backend.h"
#endif

extern "C" {

// The instruction set in use, or null if TSO_SIMD names none.
[[gnu::visibility("default")]] const char* tso_simd() {
  try {
    return tso::cpu::SimdName(tso::cpu::ActiveSimd());
  } catch (const tso::InvalidArgument&) {
    return nullptr;
  }
}

// The CUDA version built in, or null.
[[gnu::visibility("default")]] const char* tso_cuda() {
#ifdef TSO_CUDA_VERSION
  return TSO_CUDA_VERSION;
#else
  return nullptr;
#endif
}

[[gnu::visibility("default")]] int tso_cuda_driver() {
#ifdef TSO_CUDA_VERSION
  return tso::cuda::DriverVersion();
#else
  return 0;
#endif
}

[[gnu::visibility("default")]] const char* tso_fast_paths() { return tso::kFastPathNames; }

[[gnu::visibility("default")]] void tso_turn_fast_paths_off(uint32_t bits) {
  tso::fast_paths_off = bits;
}

[[gnu::visibility("default")]] extern const int64_t tso_limits[] = {
    tso::kMaxEntries, tso::kMaxTableRows, tso::kMaxRank};

}  // extern "C"
