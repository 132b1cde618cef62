#pragma once

// What the kinds of attention share: the cache, and attending to it in either role.

#include <utility>

#include "backend/cpu/context.h"
#include "backend/cpu/memory.h"

namespace baleen::cpu {

// A page holds its tokens' entries for the first key head, then for the second, and so on. An entry begins
// with the key and has the value at `value_offset`. MLA has one key head, whose value is the start of its
// key.
struct EntryShape {
  int key_heads = 0;
  int group = 0;  // query heads for each key head
  int width = 0;
  int value_offset = 0;
  HeadSizes sizes;
};

// As stored, in words of 16 bits.
inline int entry_words(const PagedCache& pool, int width) {
  return pool.fp8 ? ceil_div(width + width / kCacheGroup, 2) : width;
}

// A thread's room for a block of entries in BF16.
struct alignas(kCacheLine) WidenedBlock {
  uint16_t entries[kKeyBlock * kMaxHeadSizes.key];
};

// An FP8 entry is its codes and then their scales. Those are widened a block at a time, so that both kinds of
// cache go through the same arithmetic.
class Cache {
 public:
  Cache(const Kernels& kernels, const EntryShape& entry_shape, const RowLayout& row_layout,
        const PagedCache& pool, const KeyChoice& choice = {}, const Cache* rest = nullptr);

  // A row's keys are those of its choice, and then any of the `rest`.
  int key_count(int row) const {
    return keys_.count(layout.positions[row]) +
           (rest_ != nullptr ? rest_->keys_.count(layout.positions[row]) : 0);
  }

  // Writes the entry at the row's own position.
  void store(int row, int key_head, const uint16_t* values) const;

  // Calls visit(block, upcoming) for each block of those of the row's keys in turn.
  template <class Visit>
  void for_each_block(int row, int key_head, int first_key, int last_key, WidenedBlock& room,
                      const Visit& visit) const {
    KeyBlock blocks[2];
    KeyBlock* block = &blocks[0];
    KeyBlock* next = &blocks[1];
    find_block(row, key_head, first_key, last_key, *block);

    for (; block->count > 0; std::swap(block, next)) {
      find_block(row, key_head, block->first_position + kKeyBlock, last_key, *next);
      if (pool_.fp8) widen_block(*block, room);
      visit(*block, Upcoming(*next, entry_words_));
    }
  }

  EntryShape shape;
  const RowLayout& layout;

 private:
  uint16_t* entry(int row, int key_head, int position) const;
  // Up to a block of entries, and none past `last_key`.
  void find_block(int row, int key_head, int first_key, int last_key, KeyBlock& block) const;
  void widen_block(KeyBlock& block, WidenedBlock& room) const;

  const Kernels& kernels_;
  const PagedCache& pool_;
  KeyList keys_;
  const Cache* rest_;
  int entry_words_;
  size_t page_words_;
};

// One step's attention, once its keys are in the cache and its queries are rotated.
struct Attending {
  Cache cache;
  Matrix queries;  // BF16, with the heads side by side
  Matrix out;      // likewise
  float softmax_scale = 0.0F;
  const float* sinks = nullptr;

  // Writes what one head of a row has gathered from all its keys.
  void finish(const Kernels& kernels, const Partial& whole, int row, int head) const;
};

Turn turn_at(const Rotary& rotary, int pairs, int position);

// The state of so many queries, in an arena.
Partial take_partial(Arena& arena, size_t queries, int value_size);

struct GeneratedScratch {
  int slots;
  int heads_per_slot;
  AttentionWorkspace* workspaces;
  WidenedBlock* widened;
  Partial partials;

  GeneratedScratch(Arena& arena, int threads, const EntryShape& shape);
};

// Writes the generated rows of `out`.
void attend_generated(const Context& context, const Attending& step, const GeneratedScratch& scratch);

// A thread's room for expanding a block of latents.
struct Expansion {
  static constexpr HeadSizes kSizes{LatentShape::kUnrotated + LatentShape::kRotary, LatentShape::kValue};

  TileWorkspace tile;
  uint16_t keys[kKeyBlock][kSizes.key];
  uint16_t values[kKeyBlock][kSizes.value];
};

struct PromptScratch {
  int most_queries;  // of a task
  AttentionWorkspace* workspaces;
  WidenedBlock* widened;
  Expansion* expansions;
  Partial partials;

  PromptScratch(Arena& arena, int threads, int value_size, bool expands);
};

// Writes the prompt rows of `out`. With `up`, which is kv_b_proj, the cache holds latents to be expanded.
void attend_prompts(const Context& context, const Attending& step, const StripMatrix* up,
                    const PromptScratch& scratch);

}  // namespace baleen::cpu
