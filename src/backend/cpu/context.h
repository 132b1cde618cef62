#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/thread_pool.h"

namespace baleen::cpu {

// What an operation runs on. The operation divides the work and the kernels do it.
struct Context {
  const Kernels& kernels;
  ThreadPool& pool;
};

}  // namespace baleen::cpu
