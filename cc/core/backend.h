// The boundary between the OpKernels and a device.
#pragma once

#include <functional>

#include "cc/core/scratch.h"

namespace tso {

enum class DeviceKind { kCpu, kGpu };

// One device, for the length of one call. An op is known by the type of its arguments. The caller
// checks shapes, and the limits of any that size an output. The op checks what lies in device
// memory and the limits of its own methods, and throws before it writes any result.
class Backend {
 public:
  virtual ~Backend() = default;

  template <class Args>
  void Run(const Args& args) {
    const auto& run = OpOn<Args>(kind_);
    if (!run) throw std::logic_error("the op was not built for this device");
    run(*this, args);
  }

  virtual void Copy(const void* from, void* to, int64_t bytes) = 0;

 protected:
  explicit Backend(DeviceKind kind) : kind_(kind) {}

 private:
  template <class Device, class Args>
  friend struct Implementation;

  template <class Args>
  static std::function<void(Backend&, const Args&)>& OpOn(DeviceKind kind) {
    static std::function<void(Backend&, const Args&)> by_device[2];
    return by_device[static_cast<int>(kind)];
  }

  DeviceKind kind_;
};

// Defined beside an op's kernels, it gives the op to a device when the program loads.
template <class Device, class Args>
struct Implementation {
  explicit Implementation(void (*run)(Device&, const Args&)) {
    Backend::OpOn<Args>(Device::kKind) = [run](Backend& backend, const Args& args) {
      run(static_cast<Device&>(backend), args);
    };
  }
};

}  // namespace tso
