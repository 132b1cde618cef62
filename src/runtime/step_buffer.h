#pragma once

#include <cstddef>
#include <vector>

#include "ops/attention.h"
#include "ops/sampling.h"

namespace baleen {

// Everything that changes from one step to the next, as the host assembles it. See RowLayout for the order of
// rows.
struct StepInput {
  std::vector<TokenId> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> first_pages;
  int generated_rows = 0;
  std::vector<PromptSegment> segments;
  std::vector<PageId> pages;

  std::vector<SampleRow> samples;
  std::vector<int32_t> sample_sources;  // the row whose logits each sample takes
  std::vector<TokenBias> biases;

  int rows() const { return static_cast<int>(tokens.size()); }
  // Whether every row is a generated token with a sample of its own, which is what a graph replays.
  bool plain_decode() const { return generated_rows == rows() && samples.size() == tokens.size(); }
  // Keeps the vectors' memory.
  void clear();
};

// Where the arrays of a step lie in one buffer, so that one copy brings them to the device. The places depend
// only on the number of rows: a graph of that size finds every later step where it found the first. The page
// lists come last, and only as much of them is copied as is used.
struct StepBuffer {
  StepBuffer(std::byte* base, int rows);

  // Writes `input` to a buffer in host memory, as padding where it has fewer rows. Returns the bytes to copy.
  size_t fill(const StepInput& input) const;

  int rows;
  TokenId* tokens;
  int32_t* positions;
  int32_t* first_pages;
  PromptSegment* segments;
  SampleRow* samples;
  int32_t* sample_sources;
  PageId* pages;
  size_t bytes_before_pages;
};

}  // namespace baleen
