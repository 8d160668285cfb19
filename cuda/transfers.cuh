// Small copies between the host and the device. They go through pinned memory, since the driver may
// drain the stream before it touches any other.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <type_traits>
#include <vector>

#include "cc/core/scratch.h"

namespace tso::cuda {

// Names the cure, where the driver or the card cannot run this build.
void ThrowIfFailed(cudaError_t status);

using Event = std::shared_ptr<std::remove_pointer_t<cudaEvent_t>>;

// Gathers what an op uploads between two launches into one copy.
class Uploads {
 public:
  Uploads(ScratchAllocator& scratch, cudaStream_t stream) : scratch_(scratch), stream_(stream) {}

  // Where the bytes will lie after Send, until the op is done.
  void* Add(const void* from, size_t bytes);
  void Send();

 private:
  ScratchAllocator& scratch_;
  cudaStream_t stream_;
  std::vector<std::shared_ptr<void>> blocks_;
  std::vector<char> unsent_;
  char* destination_ = nullptr;  // Of `unsent_`.
  size_t room_ = 0;              // From there on.
};

// Copies to the host that are under way. A thread has one at a time.
class Download {
 public:
  struct Part {
    const void* from;
    void* to;
    size_t bytes;
  };

  Download(std::vector<Part> parts, cudaStream_t stream);

  // Work that was queued after the copies goes on meanwhile.
  void Wait() const;

 private:
  std::vector<Part> parts_;
  char* pinned_ = nullptr;
  Event done_;
};

}  // namespace tso::cuda
