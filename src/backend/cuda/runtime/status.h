#pragma once

#include <memory>
#include <string_view>
#include <type_traits>

#include "backend/cuda/target/api.h"

namespace baleen::cuda {

// Throws Error unless `status` is success. `doing` completes "CUDA failed while ...".
void check(cudaError_t status, std::string_view doing);

// Owns a handle of the runtime. A failure to release it is ignored: it can only repeat an earlier fault.
template <auto kRelease>
struct Release {
  void operator()(auto* handle) const { kRelease(handle); }
};
template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
OwnedEvent make_event(unsigned flags);

}  // namespace baleen::cuda
