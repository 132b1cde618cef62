#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace baleen {

// What one stream did, on its device's clock.
struct Track {
  struct Span {
    const char* name = nullptr;
    int layer = -1;  // known for exchanges
    bool exchange = false;
    int64_t end_ns = 0;  // it began when the one before it ended
  };
  struct Step {
    std::string kind;
    int64_t begin_ns = 0;
    std::vector<Span> spans;

    int64_t end_ns() const { return spans.empty() ? begin_ns : spans.back().end_ns; }
  };

  int rank = 0;
  std::vector<Step> steps;
  int64_t unrecorded_steps = 0;  // that came when there was no more room
};

}  // namespace baleen
