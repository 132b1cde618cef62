#include "backend/cuda/runtime/driver.h"

#include "backend/cuda/runtime/status.h"
#include "core/error.h"

namespace baleen::cuda {

void* find_driver_function(const char* name) {
  constexpr unsigned kOldestToolkit = 13000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kOldestToolkit, cudaEnableDefault),
        fmt::format("looking up {}", name));
  require(function != nullptr, "the NVIDIA driver has no {}; update it", name);
  return function;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  const char* meaning = "unknown error";
  const char* found = nullptr;
  if (BALEEN_DRIVER_FUNCTION(cuGetErrorString)(result, &found) == CUDA_SUCCESS) meaning = found;
  fail("CUDA failed while {}: {} (driver error {})", doing, meaning, static_cast<int>(result));
}

}  // namespace baleen::cuda
