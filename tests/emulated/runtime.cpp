// amd/api.h for one emulated GPU. Work runs as it is enqueued, unless its stream is being captured.

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "backend/cuda/amd/clock.h"
#include "emulated/machine.h"

using baleen::emulated::Body;

struct ihipGraph {
  std::vector<Body> work;
};
struct hipGraphExec : ihipGraph {};
struct ihipStream_t {
  std::unique_ptr<ihipGraph> captured;
};
struct ihipEvent_t {
  std::chrono::steady_clock::time_point time;
};
struct ihipMemPoolHandle_t {};

namespace {

constexpr size_t kMemoryBytes = size_t{4} << 30;
// Few, so that small products reach the large tiles.
constexpr int kComputeUnits = 4;

template <class T>
cudaError_t answer(T* to, T value) {
  *to = value;
  return cudaSuccess;
}

cudaError_t destroy(auto* object) {
  delete object;
  return cudaSuccess;
}

cudaError_t enqueue(cudaStream_t stream, Body work) {
  stream->captured ? stream->captured->work.push_back(std::move(work)) : work();
  return cudaSuccess;
}

}  // namespace

const char* cudaGetErrorName(cudaError_t) { return "emulated"; }
const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory" : "error";
}
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return answer(value, 9);
    case cudaDevAttrComputeCapabilityMinor:
      return answer(value, 4);
    case cudaDevAttrMultiProcessorCount:
      return answer(value, kComputeUnits);
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return answer(value, baleen::emulated::kSharedBytes);
    case hipDeviceAttributeWallClockRate:
      break;
  }
  return answer(value, baleen::cuda::amd::kClockKhz);
}
cudaError_t cudaDeviceCanAccessPeer(int* reaches, int, int) { return answer(reaches, 0); }
cudaError_t cudaDeviceGetStreamPriorityRange(int*, int* highest) { return answer(highest, 0); }
cudaError_t hipDeviceGetName(char* name, int length, int) {
  std::snprintf(name, length, "an emulated gfx942");
  return cudaSuccess;
}
cudaError_t hipDeviceTotalMem(size_t* bytes, int) { return answer(bytes, kMemoryBytes); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return answer(stream, new ihipStream_t);
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return answer(stream, new ihipStream_t);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }
cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return answer(event, new ihipEvent_t); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  return answer(&event->time, std::chrono::steady_clock::now());
}
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return answer(milliseconds, std::chrono::duration<float, std::milli>(end->time - start->time).count());
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  stream->captured = std::make_unique<ihipGraph>();
  return cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return answer(graph, stream->captured.release());
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return answer(status, stream->captured ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, void*, char*, size_t) {
  return answer(executable, new hipGraphExec{*graph});
}
cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const Body& work : executable->work) enqueue(stream, work);
  return cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return answer(free, *total = kMemoryBytes); }
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) {
  return answer(pool, new ihipMemPoolHandle_t);
}
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) { return destroy(pool); }
cudaError_t cudaMemPoolSetAccess(cudaMemPool_t, const cudaMemAccessDesc*, size_t) { return cudaSuccess; }
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void* value) {
  return answer(static_cast<uint64_t*>(value), uint64_t{0});
}
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) {
  return posix_memalign(data, 1024, bytes) == 0 ? cudaSuccess : cudaErrorMemoryAllocation;
}
cudaError_t cudaFreeHost(void* data) {
  std::free(data);
  return cudaSuccess;
}
cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t, cudaStream_t) {
  return cudaHostAlloc(data, bytes, 0);
}
cudaError_t cudaFreeAsync(void* data, cudaStream_t) { return cudaFreeHost(data); }
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  return answer(attributes, {});
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  return answer(attributes, {});
}
cudaError_t hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** params, size_t shared_bytes,
                            cudaStream_t stream) {
  const Body body = (*static_cast<const baleen::emulated::Binder*>(kernel))(params);
  return enqueue(stream, [=] { baleen::emulated::run_kernel(body, grid, block, shared_bytes); });
}
