#pragma once

#include "backend/cuda/runtime/memory.h"

namespace baleen::cuda {

// Takes about a tenth of a second, and up to 4 GiB of free memory.
Ceilings measure_ceilings(DeviceMemory& memory);

}  // namespace baleen::cuda
