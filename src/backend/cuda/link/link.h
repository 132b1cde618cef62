#pragma once

#include <memory>

#include "backend/cuda/runtime/memory.h"
#include "ops/device_link.h"

namespace baleen::cuda {

// A link over NCCL, connected to every node on return. Opening and destroying one wait for all the kernels on
// its GPU, so a node opens its links one after another, and ends its ranks' waits before it closes any.
std::shared_ptr<DeviceLink> open_link(DeviceMemory& memory, const LinkMeeting& meeting);

}  // namespace baleen::cuda
