#pragma once

// The parts of HIP 6's runtime that the back end uses, under CUDA's names. They are declared here, as NCCL's
// are, so the build needs the library but no headers. Numbers and layouts are those of HIP 6.3.

#include <cstddef>

struct dim3 {
  unsigned x, y, z;

  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
      : x(width), y(height), z(depth) {}
};

using cudaStream_t = struct ihipStream_t*;
using cudaEvent_t = struct ihipEvent_t*;
using cudaGraph_t = struct ihipGraph*;
using cudaGraphExec_t = struct hipGraphExec*;
using cudaMemPool_t = struct ihipMemPoolHandle_t*;

enum cudaError_t : int {
  cudaSuccess = 0,
  cudaErrorMemoryAllocation = 2,
  cudaErrorNoDevice = 100,
  cudaErrorNotReady = 600,
};
enum cudaDeviceAttr : int {
  cudaDevAttrComputeCapabilityMajor = 23,
  cudaDevAttrComputeCapabilityMinor = 61,
  cudaDevAttrMultiProcessorCount = 63,
  cudaDevAttrMaxSharedMemoryPerBlock = 74,
  hipDeviceAttributeWallClockRate = 10017,
};
enum cudaMemcpyKind : int {
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDeviceToDevice = 3
};
enum cudaStreamCaptureMode : int { cudaStreamCaptureModeThreadLocal = 1 };
enum cudaStreamCaptureStatus : int { cudaStreamCaptureStatusNone = 0, cudaStreamCaptureStatusActive = 1 };
enum cudaMemPoolAttr : int { cudaMemPoolAttrReservedMemCurrent = 5, cudaMemPoolAttrUsedMemCurrent = 7 };

inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaEventDefault = 0;
inline constexpr unsigned cudaEventDisableTiming = 2;
inline constexpr unsigned cudaHostAllocPortable = 1;
// With hipHostMallocCoherent, so that a running kernel sees what the host writes.
inline constexpr unsigned cudaHostAllocMapped = 2 | 0x40000000;
inline constexpr int cudaMemoryTypeUnregistered = 0;
inline constexpr int cudaMemAllocationTypePinned = 1;
inline constexpr int cudaMemLocationTypeDevice = 1;
inline constexpr int cudaMemAccessFlagsProtReadWrite = 3;

struct cudaMemLocation {
  int type;
  int id;
};
struct cudaMemAccessDesc {
  cudaMemLocation location;
  int flags;
};
struct cudaMemPoolProps {
  int allocType;
  int handleTypes;
  cudaMemLocation location;
  void* unused[9];
};
struct cudaPointerAttributes {
  int type;
  int device;
  void* unused[3];
};
struct cudaFuncAttributes {
  size_t unused[2];
  size_t localSizeBytes;
  size_t more_unused[4];
};

extern "C" {

const char* cudaGetErrorName(cudaError_t) asm("hipGetErrorName");
const char* cudaGetErrorString(cudaError_t) asm("hipGetErrorString");
cudaError_t cudaGetLastError() asm("hipGetLastError");

cudaError_t cudaGetDeviceCount(int*) asm("hipGetDeviceCount");
cudaError_t cudaSetDevice(int) asm("hipSetDevice");
cudaError_t cudaDeviceGetAttribute(int*, cudaDeviceAttr, int gpu) asm("hipDeviceGetAttribute");
cudaError_t cudaDeviceCanAccessPeer(int*, int gpu, int peer) asm("hipDeviceCanAccessPeer");
cudaError_t cudaDeviceGetStreamPriorityRange(int*, int*) asm("hipDeviceGetStreamPriorityRange");
cudaError_t hipDeviceGetName(char*, int length, int gpu);
cudaError_t hipDeviceTotalMem(size_t*, int gpu);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned) asm("hipStreamCreateWithFlags");
cudaError_t cudaStreamCreateWithPriority(cudaStream_t*, unsigned, int) asm("hipStreamCreateWithPriority");
cudaError_t cudaStreamDestroy(cudaStream_t) asm("hipStreamDestroy");
cudaError_t cudaStreamQuery(cudaStream_t) asm("hipStreamQuery");
cudaError_t cudaStreamSynchronize(cudaStream_t) asm("hipStreamSynchronize");

cudaError_t cudaEventCreateWithFlags(cudaEvent_t*, unsigned) asm("hipEventCreateWithFlags");
cudaError_t cudaEventDestroy(cudaEvent_t) asm("hipEventDestroy");
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) asm("hipEventRecord");
cudaError_t cudaEventQuery(cudaEvent_t) asm("hipEventQuery");
cudaError_t cudaEventSynchronize(cudaEvent_t) asm("hipEventSynchronize");
cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) asm("hipEventElapsedTime");

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) asm("hipStreamBeginCapture");
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t*) asm("hipStreamEndCapture");
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus*) asm("hipStreamIsCapturing");
cudaError_t cudaGraphInstantiate(cudaGraphExec_t*, cudaGraph_t, void* bad_node = nullptr, char* log = nullptr,
                                 size_t log_bytes = 0) asm("hipGraphInstantiate");
cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) asm("hipGraphUpload");
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) asm("hipGraphLaunch");
cudaError_t cudaGraphDestroy(cudaGraph_t) asm("hipGraphDestroy");
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) asm("hipGraphExecDestroy");

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) asm("hipMemGetInfo");
cudaError_t cudaMemPoolCreate(cudaMemPool_t*, const cudaMemPoolProps*) asm("hipMemPoolCreate");
cudaError_t cudaMemPoolDestroy(cudaMemPool_t) asm("hipMemPoolDestroy");
cudaError_t cudaMemPoolSetAccess(cudaMemPool_t, const cudaMemAccessDesc*, size_t) asm("hipMemPoolSetAccess");
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) asm("hipMemPoolGetAttribute");
cudaError_t cudaMallocFromPoolAsync(void**, size_t, cudaMemPool_t,
                                    cudaStream_t) asm("hipMallocFromPoolAsync");
cudaError_t cudaFreeAsync(void*, cudaStream_t) asm("hipFreeAsync");
cudaError_t cudaHostAlloc(void**, size_t, unsigned) asm("hipHostMalloc");
cudaError_t cudaFreeHost(void*) asm("hipHostFree");
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes*, const void*) asm("hipPointerGetAttributes");
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) asm("hipMemcpyAsync");
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) asm("hipMemsetAsync");

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void* kernel) asm("hipFuncGetAttributes");
cudaError_t hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** params, size_t shared_bytes,
                            cudaStream_t);
}
