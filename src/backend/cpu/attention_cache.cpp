#include <algorithm>
#include <cmath>

#include "backend/cpu/attention.h"

namespace baleen::cpu {
namespace {

void quantize_run(const uint16_t* values, uint8_t* codes, uint8_t& scale) {
  int largest = 0;
  for (int c = 0; c < kCacheGroup; ++c) largest = std::max(largest, values[c] & 0x7FFF);
  if (!std::isfinite(from_bf16(largest))) {
    // Kernels::widen_entry adds exponents, and this makes the highest, with a fraction: a NaN.
    scale = to_e8m0(INFINITY);
    std::fill_n(codes, kCacheGroup, to_fp8(1.5F));
    return;
  }
  // 448 is 1.75 * 2^8, and adding 31 carries any larger fraction into the exponent.
  scale = std::max<int>(((largest + 31) >> 7) - 8, to_e8m0(kSmallestCacheScale));
  const float inverse = 1 / from_e8m0(scale);
  for (int c = 0; c < kCacheGroup; ++c) codes[c] = to_fp8(from_bf16(values[c]) * inverse);
}

}  // namespace

Cache::Cache(const Kernels& kernels, const EntryShape& entry_shape, const RowLayout& row_layout,
             const PagedCache& pool, const KeyChoice& choice, const Cache* rest)
    : shape(entry_shape),
      layout(row_layout),
      kernels_(kernels),
      pool_(pool),
      keys_(KeyList::of(pool, choice)),
      rest_(rest),
      entry_words_(entry_words(pool, shape.width)),
      page_words_(cache_token_bytes(pool.fp8 ? DType::kFp8 : DType::kBf16, shape.key_heads * shape.width) *
                  pool.page_entries() / sizeof(uint16_t)) {}

void Cache::store(int row, int key_head, const uint16_t* values) const {
  uint16_t* stored = entry(row, key_head, layout.positions[row]);
  if (!pool_.fp8) {
    std::copy_n(values, shape.width, stored);
    return;
  }
  auto* codes = reinterpret_cast<uint8_t*>(stored);
  for (int first = 0; first < shape.width; first += kCacheGroup) {
    quantize_run(values + first, codes + first, codes[shape.width + first / kCacheGroup]);
  }
}

uint16_t* Cache::entry(int row, int key_head, int position) const {
  const auto page = static_cast<size_t>(layout.pages[layout.first_pages[row] + position / pool_.page_size]);
  const size_t index =
      static_cast<size_t>(key_head) * pool_.page_entries() + (position % pool_.page_size >> keys_.shift);
  return static_cast<uint16_t*>(pool_.data) + page * page_words_ + index * entry_words_;
}

void Cache::find_block(int row, int key_head, int first_key, int last_key, KeyBlock& block) const {
  block.first_position = first_key;
  block.count = std::clamp(last_key + 1 - first_key, 0, kKeyBlock);
  const int position = layout.positions[row];
  // A prompt's first row stands for all of its rows, and so is asked for later keys than it can see.
  const int own = rest_ != nullptr ? keys_.count(position) : last_key + 1;
  const bool consecutive = keys_.choice.all() && keys_.shift == 0 && rest_ == nullptr;
  for (int i = 0; i < block.count;) {
    const int key = first_key + i;
    const Cache& source = key < own ? *this : *rest_;
    const uint16_t* next =
        source.entry(row, key_head, source.keys_.stored_at(row, position, key < own ? key : key - own));
    const int end = consecutive ? std::min(block.count, i + pool_.page_size - key % pool_.page_size) : i + 1;
    for (; i < end; ++i, next += entry_words_) block.keys[i] = next;
  }
  if (pool_.fp8) return;
  for (int i = 0; i < block.count; ++i) block.values[i] = block.keys[i] + shape.value_offset;
}

void Cache::widen_block(KeyBlock& block, WidenedBlock& room) const {
  // The first block of a task has not been prefetched.
  Upcoming own(block, entry_words_);
  own.prefetch(12);
  uint16_t* widened = room.entries;
  for (int i = 0; i < block.count; ++i, widened += shape.width) {
    own.prefetch(1);
    kernels_.widen_entry(reinterpret_cast<const uint8_t*>(block.keys[i]), shape.width, widened);
    block.keys[i] = widened;
    block.values[i] = widened + shape.value_offset;
  }
}

}  // namespace baleen::cpu
