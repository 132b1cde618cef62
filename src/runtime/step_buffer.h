#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "ops/attention.h"
#include "ops/speculation.h"
#include "runtime/step_shape.h"

namespace baleen {

// Where a micro-batch's rows have their pages in one pool.
struct PoolInput {
  std::vector<int32_t> first_pages;
  std::vector<PromptSegment> segments;
};

// One micro-batch's rows. See RowLayout for their order.
struct LaneInput {
  std::vector<TokenId> tokens;
  std::vector<int32_t> positions;
  std::vector<PoolInput> pools;     // or none, without rows
  std::vector<RequestId> requests;  // for tracing; the device never sees them
  int generated_rows = 0;

  std::vector<SampleRow> samples;       // with drafts, those of draws are padding here
  std::vector<int32_t> sample_sources;  // the row whose logits each sample takes, or ~i for given state i
  std::vector<TokenId> following;       // with drafts: the token after each row's, where it is known

  // For hand-offs: final hidden states that were computed elsewhere, and the rows whose own are wanted.
  std::vector<std::byte> given_states;
  std::vector<int32_t> kept_rows;

  int rows() const { return static_cast<int>(tokens.size()); }
  // Whether every row is a generated token with a sample of its own, which is what a graph replays.
  bool plain_decode() const { return generated_rows == rows() && samples.size() == tokens.size(); }
};

// What a seat's penalty counts are set from, before the first draw of a request in it.
struct History {
  SeatId seat{};
  int prompt_length = 0;
  std::vector<TokenId> tokens;  // the prompt, then the output
};

// Everything that changes from one step to the next in one group, as the host assembles it. The second lane
// may read KV that the first writes, and never the reverse.
struct StepInput {
  std::array<LaneInput, kMaxLanes> lanes;
  std::vector<PageId> pages;
  std::vector<TokenBias> biases;
  std::vector<uint32_t> masks;
  std::vector<History> histories;
  // With drafts: each request that draws, and the row from which its next drafts come.
  std::vector<Draws> draws;
  LaneInput drafting;
};

// How many of each thing a step has on the device, padding included.
struct StepSize {
  std::array<int, kMaxLanes> rows = {};
  int draws = 0;
  int pools = 1;
  bool drafts = false;
};

// Where the arrays of a step lie in one buffer, so that one copy brings them to the device. The places depend
// only on the size: a graph of that size finds every later step where it found the first. The page lists come
// last, and only as much of them is copied as is used.
struct StepBuffer {
  struct Arrays {
    int rows = 0;
    TokenId* tokens = nullptr;
    int32_t* positions = nullptr;
    std::array<int32_t*, kMaxPools> first_pages = {};
    std::array<PromptSegment*, kMaxPools> segments = {};
    SampleRow* samples = nullptr;
    int32_t* sample_sources = nullptr;
    TokenId* following = nullptr;
  };

  StepBuffer(std::byte* base, const StepSize& step_size);

  // Writes `input` to a buffer in host memory, as padding where it has fewer rows. Returns the bytes to copy.
  size_t fill(const StepInput& input) const;
  // Rows that are in no segment have the generated role.
  std::array<RowLayout, kMaxPools> layouts(const Arrays& arrays, const LaneInput& input) const;

  StepSize size;
  std::array<Arrays, kMaxLanes> lanes;
  Arrays drafting;
  Draws* draws;
  PageId* pages;
  size_t bytes_before_pages;
};

}  // namespace baleen
