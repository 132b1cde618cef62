#pragma once

#include <memory>
#include <mutex>

#include "backend/cuda/runtime/memory.h"
#include "ops/device_link.h"

namespace baleen::cuda {

// A node's links over NCCL. Opening or closing one can wait for every kernel of the process, other links'
// too. So they must be opened one after another while no rank awaits, and are closed together when the last
// is released.
class Links {
 public:
  // Connected to every node on return.
  std::shared_ptr<DeviceLink> open(DeviceMemory& memory, const LinkMeeting& meeting);

 private:
  struct Bundle;

  std::mutex mutex_;
  std::weak_ptr<Bundle> bundle_;
};

}  // namespace baleen::cuda
