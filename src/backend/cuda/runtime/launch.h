#pragma once

// The part of a launch that differs between the vendors.

#include "backend/cuda/runtime/queue.h"

namespace baleen::cuda {

// The most that a block can have on this GPU.
size_t shared_bytes_of(int gpu);

// Before a kernel's first launch. Returns whether it was built to start before earlier kernels end.
bool load_kernel(const char* name, const void* kernel, size_t most_shared_bytes);

cudaError_t start_kernel(const void* kernel, const LaunchShape& shape, void** params, cudaStream_t stream,
                         bool early);

}  // namespace baleen::cuda
