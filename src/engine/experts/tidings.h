#pragma once

// What passes between the steward and the ranks.

#include <cstdint>
#include <utility>
#include <vector>

#include "comm/bytes.h"
#include "request/experts.h"

namespace baleen {

// Some layers whose experts move together. All ranks stage it, and then switch to it in one round.
struct Chunk {
  uint64_t number = 0;  // from 1
  std::vector<int> layers;
  Placement before;  // a row for each of them
  Placement after;
};

// Every rank gives tidings of each kind and number once, and the steward hears their sum.
struct Tidings {
  enum class Kind : uint8_t { kSample, kAnswer, kStaged, kSwitched };

  Kind kind = Kind::kSample;
  uint64_t number = 0;
  int ranks = 1;
  int steps = 0;          // of a sample, which all ranks take alike
  bool recorded = false;  // likewise
  // A sample's are by expert and then by slot. An answer to a dump has ExpertRecord::by_step, or passes.
  std::vector<uint32_t> counts;
  std::vector<std::pair<int, std::vector<PassRecord>>> passes;  // with their rank
  int64_t moved_bytes = 0;

  void add(Tidings&& other);
};

void encode(ByteWriter& out, const Chunk& chunk);
void encode(ByteWriter& out, const Tidings& tidings);
void decode(ByteReader& in, Chunk& chunk);
void decode(ByteReader& in, Tidings& tidings);

}  // namespace baleen
