#include "backend/cuda/runtime/pinned_memory.h"

#include "core/error.h"
#include "core/units.h"

namespace baleen::cuda {

void* PinnedMemory::take(size_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    if (auto spare = spare_.extract(bytes)) return spare.mapped().release();
  }
  void* block = nullptr;
  check(cudaHostAlloc(&block, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
        fmt::format("locking {} of host memory", format_bytes(bytes)));
  return block;
}

void PinnedMemory::put_back(void* block, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  spare_.emplace(bytes, block);
}

}  // namespace baleen::cuda
