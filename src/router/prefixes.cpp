#include "router/prefixes.h"

#include <algorithm>
#include <functional>

namespace baleen::router {
namespace {

constexpr size_t kBlockBytes = 256;
constexpr size_t kMostBlocks = 1024;
constexpr size_t kCells = size_t{1} << 16;
constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;

}  // namespace

Trail trail_of(std::string_view prompt) {
  Trail trail(std::min(prompt.size() / kBlockBytes, kMostBlocks));
  uint64_t hash = 0;
  for (size_t block = 0; block < trail.size(); ++block) {
    hash = hash * kOddMultiplier +
           std::hash<std::string_view>()(prompt.substr(block * kBlockBytes, kBlockBytes));
    trail[block] = hash;
  }
  return trail;
}

void Prefixes::add(std::span<const uint64_t> trail) {
  if (!trail.empty()) cells_.resize(kCells);
  for (const uint64_t hash : trail) cells_[hash % kCells] = hash;
}

// From the end: a hash stands for all the blocks before it, some of whose own cells may have been taken.
size_t Prefixes::shared(std::span<const uint64_t> trail) const {
  size_t blocks = cells_.empty() ? 0 : trail.size();
  while (blocks > 0 && cells_[trail[blocks - 1] % kCells] != trail[blocks - 1]) --blocks;
  return blocks;
}

}  // namespace baleen::router
