#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/cuda/runtime/partition.h"
#include "backend/cuda/runtime/pinned_memory.h"
#include "ops/backend.h"

namespace baleen::cuda {

// One rank's memory, whose real footprint is what was asked for. cudaMalloc would round each tensor up to
// 2 MiB, so it comes from a pool, which grows in large steps and places allocations end to end. Any thread
// may use it, and nothing here waits for another rank's kernels.
class DeviceMemory {
 public:
  // The first `gpus` GPUs can all reach it.
  DeviceMemory(Partition partition, int gpus, std::shared_ptr<PinnedMemory> pinned);

  int gpu() const { return partition_.gpu(); }

  // What an allocation of `bytes` takes from the device.
  static constexpr size_t footprint(size_t bytes) { return round_up(bytes, kAlignment); }

  Buffer allocate(size_t bytes);
  // A copy of host memory, finished on return.
  Buffer allocate_copy(const void* host, size_t bytes);
  // Page-locked host memory.
  Buffer allocate_host(size_t bytes);

  // A queue on the rank's multiprocessors. A buffer is released only when the work on every such queue has
  // ended.
  std::shared_ptr<Queue> make_queue();
  // Held during a capture, which a wait on another thread would spoil.
  std::unique_lock<std::recursive_mutex> hold_releases() { return std::unique_lock(mutex_); }

  // An equal share of the GPU's for each rank on it.
  MemoryUse use() const;

 private:
  static constexpr size_t kAlignment = 1024;

  void* take(size_t bytes);
  void release(void* data) noexcept;
  void wait_for_users() noexcept;

  Partition partition_;
  std::shared_ptr<PinnedMemory> pinned_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  size_t total_bytes_ = 0;
  Queue queue_;
  std::recursive_mutex mutex_;
  std::vector<std::weak_ptr<Queue>> users_;
};

}  // namespace baleen::cuda
