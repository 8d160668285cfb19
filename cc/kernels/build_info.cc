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

}  // extern "C"
