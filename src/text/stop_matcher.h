#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baleen {

// Finds the first stop string in streamed text, holding back whatever might turn out to begin one. The match
// that ends first wins, and of those the longest, so the result does not depend on how the text was cut up.
// Given valid UTF-8, it releases valid UTF-8.
class StopMatcher {
 public:
  // Empty strings are ignored. `keep_stop` releases the stop string too, and then nothing is held back.
  StopMatcher(std::span<const std::string> stops, bool keep_stop);

  // The text that is now safe to send. After a match, all further text is dropped.
  std::string push(std::string_view text);
  // What was still held back when the answer ended for another reason.
  std::string finish();

  // The stop string that was found.
  const std::optional<std::string>& match() const { return match_; }

 private:
  // Knuth-Morris-Pratt, so that a byte costs the same however long the stop strings are.
  struct Stop {
    std::string text;
    std::vector<uint32_t> fallback;
    size_t matched = 0;

    void advance(char byte);
  };

  std::vector<Stop> stops_;
  bool keep_stop_;
  std::string held_;
  std::optional<std::string> match_;
};

}  // namespace baleen
