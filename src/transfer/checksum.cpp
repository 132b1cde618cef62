#include "transfer/checksum.h"

#define XXH_INLINE_ALL
// What a device has just written is in no cache.
#define XXH_PREFETCH_DIST 8192
#include <xxhash.h>

namespace baleen::transfer {

uint64_t checksum(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace baleen::transfer
