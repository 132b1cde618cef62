#include "backend/cuda/runtime/queue.h"

#include "backend/cuda/runtime/device.h"
#include "backend/cuda/runtime/launch.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

unsigned volume(dim3 size) { return size.x * size.y * size.z; }

}  // namespace

Queue::Queue(int gpu) {
  use_gpu(gpu);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  stream_.reset(stream);
  check(cudaDeviceGetAttribute(&sm_count_, cudaDevAttrMultiProcessorCount, gpu), "counting multiprocessors");
  shared_bytes_ = shared_bytes_of(gpu);
}

Queue::Queue(int gpu, OwnedStream stream, int sm_count)
    : stream_(std::move(stream)), sm_count_(sm_count), shared_bytes_(shared_bytes_of(gpu)) {}

void Queue::launch_untyped(const char* name, const void* kernel, const LaunchShape& shape,
                           const void** params) {
  if (volume(shape.grid) == 0) return;
  auto loaded = overlaps_.find(kernel);
  if (loaded == overlaps_.end())
    loaded = overlaps_.emplace(kernel, load_kernel(name, kernel, shared_bytes_)).first;
  ++launches_;
  const bool early = std::exchange(may_start_early_, true) && loaded->second;
  const cudaError_t status = start_kernel(kernel, shape, const_cast<void**>(params), handle(), early);
  if (status != cudaSuccess) {
    check(status, fmt::format("launching {} with {} blocks of {} threads and {} bytes of shared memory", name,
                              volume(shape.grid), volume(shape.block), shape.shared_bytes));
  }
}

}  // namespace baleen::cuda
