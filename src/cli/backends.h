#pragma once

#include <cstdint>
#include <memory>

#include "ops/backend.h"
#include "server/log.h"

namespace baleen {

enum class DeviceChoice : uint8_t { kAuto, kCpu, kCuda };

// The only place that names a back end. kAuto takes the GPU if there is one, and otherwise says why it takes
// the CPU. `threads` is for the CPU, where 0 means every usable core.
std::unique_ptr<Backend> open_backend(DeviceChoice device, int threads, const Log& log);

}  // namespace baleen
