#pragma once

#include <memory>

#include "backend/cuda/runtime/memory.h"
#include "ops/stream.h"

namespace baleen::cuda {

std::unique_ptr<Stream> make_stream(DeviceMemory& memory);
void borrow(Stream& stream, cudaStream_t other);  // see Queue::borrow

}  // namespace baleen::cuda
