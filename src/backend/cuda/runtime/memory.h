#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/cuda/runtime/queue.h"
#include "ops/backend.h"

namespace baleen::cuda {

// Device memory whose real footprint is what was asked for. cudaMalloc would round each tensor up to 2 MiB,
// so it comes from a pool, which grows in large steps and places allocations end to end.
class DeviceMemory {
 public:
  DeviceMemory();

  // What an allocation of `bytes` takes from the device.
  static constexpr size_t footprint(size_t bytes) { return round_up(bytes, kAlignment); }

  Buffer allocate(size_t bytes);
  // A copy of host memory, finished on return.
  Buffer allocate_copy(const void* host, size_t bytes);

  // A buffer is released only when the work on every such queue has ended.
  std::shared_ptr<Queue> make_queue();
  // Held during a capture, which a wait on another thread would spoil.
  std::unique_lock<std::recursive_mutex> hold_releases() { return std::unique_lock(mutex_); }

  MemoryUse use() const;

 private:
  static constexpr size_t kAlignment = 1024;

  void* take(size_t bytes);
  void release(void* data) noexcept;

  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  size_t total_bytes_ = 0;
  Queue queue_;
  std::recursive_mutex mutex_;
  std::vector<std::weak_ptr<Queue>> users_;
};

// Page-locked host memory, which the device can read at the same address.
Buffer allocate_pinned(size_t bytes);

}  // namespace baleen::cuda
