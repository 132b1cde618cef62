#pragma once

#include <cstring>
#include <span>

#include "ops/wire.h"

namespace baleen::test {

// By the definition, and not by any back end's code.
inline uint64_t record_checksum(std::span<const std::byte> record) {
  uint64_t total = 0;
  for (size_t index = 2; index < record.size() / 4; ++index) {
    uint32_t word = 0;
    std::memcpy(&word, &record[4 * index], sizeof(word));
    total += checksum_term(word, index);
  }
  return total;
}

}  // namespace baleen::test
