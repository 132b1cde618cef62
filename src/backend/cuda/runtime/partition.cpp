#include "backend/cuda/runtime/partition.h"

#include "backend/cuda/runtime/device.h"
#include "backend/cuda/runtime/driver.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

// The driver keeps the multiprocessors of a cluster together, so it may find fewer parts than division does.
std::vector<CUdevResource> split(CUdevice device, int parts) {
  CUdevResource whole{};
  check(BALEEN_DRIVER_FUNCTION(cuDeviceGetDevResource)(device, &whole, CU_DEV_RESOURCE_TYPE_SM),
        "counting multiprocessors");
  constexpr int kUnit = 8;
  std::vector<CUdevResource> shares(parts);
  for (int size = static_cast<int>(whole.sm.smCount) / parts / kUnit * kUnit; size > 0; size -= kUnit) {
    unsigned found = parts;
    check(
        BALEEN_DRIVER_FUNCTION(cuDevSmResourceSplitByCount)(shares.data(), &found, &whole, nullptr, 0, size),
        "dividing a GPU between ranks");
    if (found == shares.size()) return shares;
  }
  fail("the GPU's {} multiprocessors do not divide into {} parts of at least {}; put fewer ranks on it",
       whole.sm.smCount, parts, kUnit);
}

}  // namespace

std::vector<Partition> Partition::divide(int gpu, int parts) {
  use_gpu(gpu);
  if (parts == 1) return {Partition(gpu, 1)};

  CUdevice device{};
  check(BALEEN_DRIVER_FUNCTION(cuDeviceGet)(&device, gpu), "finding the device");
  const auto destroy = BALEEN_DRIVER_FUNCTION(cuGreenCtxDestroy);
  std::vector<Partition> partitions;
  for (CUdevResource& share : split(device, parts)) {
    CUdevResourceDesc description = nullptr;
    check(BALEEN_DRIVER_FUNCTION(cuDevResourceGenerateDesc)(&description, &share, 1),
          "describing a part of a GPU");
    CUgreenCtx context = nullptr;
    check(
        BALEEN_DRIVER_FUNCTION(cuGreenCtxCreate)(&context, description, device, CU_GREEN_CTX_DEFAULT_STREAM),
        "reserving a part of a GPU");
    Partition& partition = partitions.emplace_back(Partition(gpu, parts));
    partition.sm_count_ = static_cast<int>(share.sm.smCount);
    partition.context_.reset(context, destroy);
  }
  return partitions;
}

std::shared_ptr<Queue> Partition::make_queue() const {
  if (!context_) return std::make_shared<Queue>(gpu_);
  use_gpu(gpu_);
  CUstream stream = nullptr;
  check(BALEEN_DRIVER_FUNCTION(cuGreenCtxStreamCreate)(&stream, context_.get(), CU_STREAM_NON_BLOCKING, 0),
        "creating a stream");
  return std::make_shared<Queue>(gpu_, OwnedStream(stream), sm_count_);
}

}  // namespace baleen::cuda
