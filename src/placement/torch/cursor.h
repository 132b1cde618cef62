#pragma once

#include <cstdint>
#include <string_view>

#include "core/error.h"

namespace baleen {

// Reads on through bytes, and throws Error at their end.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : left_(bytes) {}

  std::string_view take(uint64_t bytes) {
    require(bytes <= left_.size(), "it is cut short or damaged");
    const std::string_view taken = left_.substr(0, bytes);
    left_.remove_prefix(bytes);
    return taken;
  }
  std::string_view line() {
    const std::string_view text = take(left_.find('\n'));
    take(1);
    return text;
  }
  // Both are little-endian, of up to 8 bytes.
  uint64_t number(size_t bytes) {
    const std::string_view digits = take(bytes);
    uint64_t value = 0;
    for (size_t i = 0; i < bytes; ++i) value |= uint64_t{static_cast<uint8_t>(digits[i])} << (8 * i);
    return value;
  }
  int64_t signed_number(size_t bytes) {
    if (bytes == 0) return 0;
    const size_t unused = 64 - 8 * bytes;
    return static_cast<int64_t>(number(bytes) << unused) >> unused;
  }

 private:
  std::string_view left_;
};

}  // namespace baleen
