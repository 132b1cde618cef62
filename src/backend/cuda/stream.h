#pragma once

#include <memory>

#include "backend/cuda/kernel_set.h"
#include "backend/cuda/runtime/memory.h"
#include "ops/stream.h"

namespace baleen::cuda {

std::unique_ptr<Stream> make_stream(DeviceMemory& memory, const KernelSet& kernels);
void borrow(Stream& stream, cudaStream_t other);  // see Queue::borrow

}  // namespace baleen::cuda
