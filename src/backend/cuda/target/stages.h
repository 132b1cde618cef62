#pragma once

// How a block divides its shared memory among the stages of pipeline.cuh.

#include <algorithm>
#include <cstddef>

#include "backend/cuda/target/target.h"

namespace baleen::cuda {

// What a block can have on every GPU of this vendor that has kernels: sm_120, or gfx942.
inline constexpr int kLeastSharedBytes = (kAmd ? 64 : 99) * 1024;

struct Stages {
  static constexpr int kFewest = kAmd ? 1 : 2;
  static constexpr int kMost = kAmd ? 1 : 8;
  static constexpr int kLargestBytes = kLeastSharedBytes / kFewest;

  int count = kFewest;
  int bytes = 0;  // of each

  // As many as fit in `room`, and as so many steps can use.
  static constexpr Stages within(size_t room, int bytes, int steps) {
    return {std::clamp(std::min(static_cast<int>(room / bytes), steps + 1), kFewest, kMost), bytes};
  }
  constexpr size_t total_bytes() const { return static_cast<size_t>(count) * bytes; }
};

}  // namespace baleen::cuda
