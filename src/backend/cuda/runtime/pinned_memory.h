#pragma once

#include <cstddef>
#include <map>
#include <mutex>

#include "backend/cuda/runtime/status.h"

namespace baleen::cuda {

// A node's page-locked host memory, which every GPU reaches at the same address. Any thread may use it.
//
// Unlocking memory waits for all running kernels and meanwhile stops all launches, so a kernel that awaits
// another rank would wait in vain. Blocks are therefore kept for reuse, and unlocked with the last back end.
class PinnedMemory {
 public:
  void* take(size_t bytes);
  void put_back(void* block, size_t bytes);

 private:
  std::mutex mutex_;
  std::multimap<size_t, Owned<void*, cudaFreeHost>> spare_;
};

}  // namespace baleen::cuda
