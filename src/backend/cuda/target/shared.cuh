#pragma once

#include <cstddef>

#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {

// What LaunchShape::shared_bytes asked for.
__device__ __forceinline__ std::byte* dynamic_shared() {
  extern __shared__ __align__(128) std::byte portable_shared[];
  return portable_shared;
}

}  // namespace baleen::cuda
