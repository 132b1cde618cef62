#pragma once

// The runtime's streams, graphs, events and memory, under CUDA's names.

#include "backend/cuda/target/target.h"

#ifdef BALEEN_HIP
#include "backend/cuda/amd/api.h"
#include "backend/cuda/amd/handle.h"
#else
#include <cuda_runtime_api.h>

namespace baleen::cuda {

// What the runtime knows a kernel by.
template <class... Params>
const void* handle_of(void (*kernel)(Params...)) {
  return reinterpret_cast<const void*>(kernel);
}

}  // namespace baleen::cuda
#endif
