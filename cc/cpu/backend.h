#pragma once

#include <memory>

#include "cc/core/backend.h"
#include "cc/cpu/runtime/thread_pool.h"

namespace tso::cpu {

std::unique_ptr<Backend> MakeBackend(ScratchAllocator& scratch,
                                     std::unique_ptr<ThreadPool> threads);

}  // namespace tso::cpu
