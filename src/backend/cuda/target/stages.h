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
  static constexpr int kLargestBytes = kLeastSharedBytes / kFewest;

  int count = kFewest;
  int bytes = 0;  // of each

  // As many as fit in `room`, up to `most`.
  static constexpr Stages within(size_t room, int bytes, int most) {
    return {kAmd ? 1 : std::max(std::min(static_cast<int>(room / bytes), most), +kFewest), bytes};
  }
  constexpr size_t total_bytes() const { return static_cast<size_t>(count) * bytes; }
};

}  // namespace baleen::cuda
