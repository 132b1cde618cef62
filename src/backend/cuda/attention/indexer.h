#pragma once

#include "backend/cuda/attention/decode.h"

namespace baleen::cuda::attention {

// As score_order gives them.
struct Scores {
  uint32_t* data;
  int64_t pitch;

  constexpr uint32_t* operator[](int row) const { return data + row * pitch; }
};

// Of every key that `rows` see, for those of them that see enough. `scores` begins with the first of `rows`.
void score_keys(Queue& queue, const SelectArgs& args, const DecodeRows& rows, const Scores& scores);

}  // namespace baleen::cuda::attention
