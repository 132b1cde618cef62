#pragma once

#include <cstdint>

namespace baleen {

// Which kernels a GPU runs. kAuto takes the tuned ones where there are any, which is on Hopper.
enum class KernelChoice : uint8_t { kAuto, kTuned, kPortable };

}  // namespace baleen
