// Runs the back-end tests on the CUDA kernels, through the shim.
#include "cuda/backend.h"
#include "tests/cc/harness.h"
#include "tests/cc/rig.h"
#include "tests/cuda/device_memory.h"

namespace tso::testing {

void RunOnDevice(int attempt, const std::function<void(Backend&)>& op) {
  HandMemoryToDevice();
  emulation::controls = {/*reverse_order=*/attempt == 1};
  DirtyScratch scratch;
  op(*cuda::MakeBackend(scratch, nullptr));
  EXPECT(emulation::controls.waits <= 1, "an op may wait for the device once");
}

}  // namespace tso::testing
