#include "backend/cuda/runtime/status.h"

#include "core/error.h"

namespace baleen::cuda {

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that a fault which the device survives is not reported a second time
  fail("{} failed while {}: {} ({})", kVendor.runtime, doing, cudaGetErrorString(status),
       cudaGetErrorName(status));
}

OwnedEvent make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return OwnedEvent(event);
}

}  // namespace baleen::cuda
