#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace baleen::router {

// A hash of a prompt's first block of text, one of its first two, and so on. Only whole blocks count.
using Trail = std::vector<uint64_t>;

Trail trail_of(std::string_view prompt);

// Which prompts a server has been sent lately, as a guess at what its prefix cache holds. It has a fixed
// size: a new hash takes the place of whichever was in its cell. A wrong guess costs only time.
class Prefixes {
 public:
  void add(std::span<const uint64_t> trail);
  // How many of the trail's leading blocks it has.
  size_t shared(std::span<const uint64_t> trail) const;
  void clear() { cells_.clear(); }

 private:
  std::vector<uint64_t> cells_;
};

}  // namespace baleen::router
