#include "backend/cuda/runtime/memory.h"

#include <algorithm>
#include <cstdint>

#include "core/error.h"
#include "core/units.h"

namespace baleen::cuda {
namespace {

std::byte* aligned(void* data) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  return static_cast<std::byte*>(data) + (DeviceMemory::footprint(address) - address);
}

}  // namespace

DeviceMemory::DeviceMemory() {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  check(cudaGetDevice(&properties.location.id), "finding the device");
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  pool_.reset(pool);
  total_bytes_ = use().total_bytes;
}

void* DeviceMemory::take(size_t bytes) {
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

void DeviceMemory::release(void* data) noexcept {
  const auto lock = hold_releases();
  for (const std::weak_ptr<Queue>& user : users_) {
    const std::shared_ptr<Queue> queue = user.lock();
    cudaStreamCaptureStatus capture{};
    if (queue && cudaStreamIsCapturing(queue->handle(), &capture) == cudaSuccess &&
        capture == cudaStreamCaptureStatusNone) {
      cudaStreamSynchronize(queue->handle());
    }
  }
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

std::shared_ptr<Queue> DeviceMemory::make_queue() {
  auto queue = std::make_shared<Queue>();
  const auto lock = hold_releases();
  std::erase_if(users_, [](const std::weak_ptr<Queue>& user) { return user.expired(); });
  users_.push_back(queue);
  return queue;
}

MemoryUse DeviceMemory::use() const {
  MemoryUse use;
  check(cudaMemGetInfo(&use.free_bytes, &use.total_bytes), "reading the GPU's memory use");
  uint64_t reserved = 0;
  uint64_t used = 0;
  check(cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrUsedMemCurrent, &used), "reading the pool's use");
  check(cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrReservedMemCurrent, &reserved),
        "reading the pool's size");
  use.free_bytes += reserved - std::min(used, reserved);
  return use;
}

Buffer allocate_pinned(size_t bytes) {
  void* data = nullptr;
  check(cudaHostAlloc(&data, bytes + DeviceMemory::footprint(1), cudaHostAllocDefault),
        fmt::format("locking {} of host memory", format_bytes(bytes)));
  return {aligned(data), [data](std::byte*) { cudaFreeHost(data); }};
}

}  // namespace baleen::cuda
