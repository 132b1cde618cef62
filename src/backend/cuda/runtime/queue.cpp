#include "backend/cuda/runtime/queue.h"

#include "backend/cuda/runtime/device.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

// What the driver reserves for each thread. It enlarges that only on an idle GPU, which one with a kernel
// that awaits another rank may never be.
constexpr size_t kMaxStackBytes = 1024;

unsigned volume(dim3 size) { return size.x * size.y * size.z; }

}  // namespace

Queue::Queue(int gpu) {
  use_gpu(gpu);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  stream_.reset(stream);
  check(cudaDeviceGetAttribute(&sm_count_, cudaDevAttrMultiProcessorCount, gpu), "counting multiprocessors");
}

void Queue::prepare(const char* name, const void* kernel) {
  const std::string doing = fmt::format("loading the kernel {}", name);
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), doing);
  require(attributes.localSizeBytes <= kMaxStackBytes,
          "the kernel {} needs {} bytes of stack; the limit is {}", name, attributes.localSizeBytes,
          kMaxStackBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(kMaxSharedBytes - attributes.sharedSizeBytes)),
        doing);
  // Kernels share a multiprocessor only if they agree on how its memory is divided.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        doing);
  prepared_.insert(kernel);
}

void Queue::launch_untyped(const char* name, const void* kernel, const LaunchShape& shape,
                           const void** params) {
  if (volume(shape.grid) == 0) return;
  if (!prepared_.contains(kernel)) prepare(name, kernel);
  ++launches_;

  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = std::exchange(may_start_early_, true) ? 1 : 0;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {shape.cluster.x, shape.cluster.y, shape.cluster.z};
  const cudaLaunchConfig_t config = {
      .gridDim = shape.grid,
      .blockDim = shape.block,
      .dynamicSmemBytes = shape.shared_bytes,
      .stream = handle(),
      .attrs = attributes,
      .numAttrs = volume(shape.cluster) > 1 ? 2U : 1U,
  };
  const cudaError_t status = cudaLaunchKernelExC(&config, kernel, const_cast<void**>(params));
  if (status != cudaSuccess) {
    check(status, fmt::format("launching {} with {} blocks of {} threads and {} bytes of shared memory", name,
                              volume(shape.grid), volume(shape.block), shape.shared_bytes));
  }
}

}  // namespace baleen::cuda
