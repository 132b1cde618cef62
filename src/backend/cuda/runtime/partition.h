#pragma once

#include <memory>
#include <vector>

#include "backend/cuda/runtime/queue.h"

struct CUgreenCtx_st;

namespace baleen::cuda {

// Where a rank's kernels run: a whole GPU, or some of its multiprocessors. A kernel that waits for another
// rank then never holds what that rank needs in order to go on.
class Partition {
 public:
  // An H20 has multiprocessors for no more, as a part must hold the largest cluster. AMD's
  // GPUs are not divided.
  static constexpr int kMostParts = kAmd ? 1 : 8;

  // Equal parts, as large as the driver will make them. One part is the whole GPU.
  static std::vector<Partition> divide(int gpu, int parts);

  int gpu() const { return gpu_; }
  int parts() const { return parts_; }

  // One thread at a time.
  std::shared_ptr<Queue> make_queue() const;

 private:
  Partition(int gpu, int parts) : gpu_(gpu), parts_(parts) {}

  int gpu_;
  int parts_;
  int sm_count_ = 0;
  std::shared_ptr<CUgreenCtx_st> context_;  // null for the whole GPU
};

}  // namespace baleen::cuda
