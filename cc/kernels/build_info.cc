// What Python asks the library directly, through ctypes.
#include "cc/core/errors.h"
#include "cc/cpu/simd.h"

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

}  // extern "C"
