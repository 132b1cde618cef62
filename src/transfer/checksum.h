#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace baleen::transfer {

// XXH3. It finds accidents, and is no defence against a peer that lies.
uint64_t checksum(std::span<const std::byte> bytes, uint64_t seed = 0);

}  // namespace baleen::transfer
