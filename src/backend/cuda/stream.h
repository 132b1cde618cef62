#pragma once

#include <memory>

#include "backend/cuda/runtime/memory.h"
#include "ops/stream.h"

namespace baleen::cuda {

std::unique_ptr<Stream> make_stream(DeviceMemory& memory);

}  // namespace baleen::cuda
