#include "backend/cuda/runtime/memory.h"

#include <algorithm>
#include <cstdint>

#include "backend/cuda/runtime/device.h"
#include "core/error.h"
#include "core/units.h"

namespace baleen::cuda {
namespace {

std::byte* aligned(void* data) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  return static_cast<std::byte*>(data) + (DeviceMemory::footprint(address) - address);
}

}  // namespace

DeviceMemory::DeviceMemory(Partition partition, int gpus, std::shared_ptr<PinnedMemory> pinned)
    : partition_(std::move(partition)), pinned_(std::move(pinned)), queue_(gpu()) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = gpu();
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  pool_.reset(pool);
  // A pool has its own list of peers, which cudaDeviceEnablePeerAccess has no part in.
  for (int peer = 0; peer < gpus; ++peer) {
    if (peer == gpu()) continue;
    cudaMemAccessDesc access{};
    access.location.type = cudaMemLocationTypeDevice;
    access.location.id = peer;
    access.flags = cudaMemAccessFlagsProtReadWrite;
    check(cudaMemPoolSetAccess(pool, &access, 1),
          fmt::format("opening GPU {}'s memory to GPU {}", gpu(), peer));
  }
  total_bytes_ = use().total_bytes * partition_.parts();
}

void* DeviceMemory::take(size_t bytes) {
  use_gpu(gpu());
  void* data = nullptr;
  const cudaError_t status = bytes > total_bytes_
                                 ? cudaErrorMemoryAllocation
                                 : cudaMallocFromPoolAsync(&data, bytes, pool_.get(), queue_.handle());
  if (status != cudaSuccess) {
    const MemoryUse now = use();
    check(status, fmt::format("allocating {} on a GPU with {} of {} free", format_bytes(bytes),
                              format_bytes(now.free_bytes), format_bytes(now.total_bytes)));
  }
  queue_.wait();
  return data;
}

void DeviceMemory::wait_for_users() noexcept {
  cudaSetDevice(gpu());
  const auto lock = hold_releases();
  for (const std::weak_ptr<Queue>& user : users_) {
    const std::shared_ptr<Queue> queue = user.lock();
    cudaStreamCaptureStatus capture{};
    if (queue && cudaStreamIsCapturing(queue->handle(), &capture) == cudaSuccess &&
        capture == cudaStreamCaptureStatusNone) {
      cudaStreamSynchronize(queue->handle());
    }
  }
}

void DeviceMemory::release(void* data) noexcept {
  wait_for_users();
  cudaFreeAsync(data, queue_.handle());
  cudaStreamSynchronize(queue_.handle());
}

Buffer DeviceMemory::allocate(size_t bytes) {
  const size_t size = footprint(std::max<size_t>(bytes, 1));
  void* data = take(size);
  // Sizes like these keep the pool's addresses aligned, but it does not promise that.
  if (aligned(data) != data) {
    release(data);
    data = take(size + kAlignment);
  }
  return {aligned(data), [this, data](std::byte*) { release(data); }};
}

Buffer DeviceMemory::allocate_copy(const void* host, size_t bytes) {
  Buffer buffer = allocate(bytes);
  check(cudaMemcpyAsync(buffer.get(), host, bytes, cudaMemcpyHostToDevice, queue_.handle()),
        "copying to the GPU");
  queue_.wait();
  return buffer;
}

Buffer DeviceMemory::allocate_host(size_t bytes) {
  use_gpu(gpu());
  const size_t size = bytes + kAlignment;
  void* data = pinned_->take(size);
  return {aligned(data), [this, data, size](std::byte*) {
            wait_for_users();
            pinned_->put_back(data, size);
          }};
}

std::shared_ptr<Queue> DeviceMemory::make_queue() {
  const auto lock = hold_releases();
  std::shared_ptr<Queue> queue = partition_.make_queue();
  std::erase_if(users_, [](const std::weak_ptr<Queue>& user) { return user.expired(); });
  users_.push_back(queue);
  return queue;
}

MemoryUse DeviceMemory::use() const {
  use_gpu(gpu());
  MemoryUse use;
  check(cudaMemGetInfo(&use.free_bytes, &use.total_bytes), "reading the GPU's memory use");
  uint64_t reserved = 0;
  uint64_t used = 0;
  check(cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrUsedMemCurrent, &used), "reading the pool's use");
  check(cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrReservedMemCurrent, &reserved),
        "reading the pool's size");
  return {.total_bytes = use.total_bytes / partition_.parts(),
          .free_bytes = use.free_bytes / partition_.parts() + reserved - std::min(used, reserved)};
}

}  // namespace baleen::cuda
