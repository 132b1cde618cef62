// A task takes a run of one segment's queries through all their keys, a block at a time from position zero.
//
// MLA is expanded here, one head and one block at a time, which needs no room that grows with the context. A
// pair of query and key then costs 320 multiply-adds instead of 1,088, and a key 131,072 for each task.

#include <algorithm>
#include <vector>

#include "backend/cpu/attention.h"

namespace baleen::cpu {
namespace {

// Queries are numbered by row, and within a row by head.
struct Task {
  const PromptSegment* segment = nullptr;
  int key_head = 0;  // once expanded
  int first_query = 0;
  int queries = 0;
};

std::vector<Task> divide(std::span<const PromptSegment> segments, int key_heads, int group,
                         int most_queries) {
  std::vector<Task> tasks;
  for (const PromptSegment& segment : segments) {
    const int queries = segment.rows * group;
    // The latest queries have the most keys, and so start first.
    for (int parts = ceil_div(queries, most_queries), end = queries; parts > 0; --parts) {
      const int count = end / parts;
      end -= count;
      for (int head = 0; head < key_heads; ++head) tasks.push_back({&segment, head, end, count});
    }
  }
  return tasks;
}

// Replaces a block of latents with one head's keys and values.
void expand(const Kernels& kernels, const StripMatrix& up, int head, Expansion& room, KeyBlock& block) {
  constexpr int kUnrotated = LatentShape::kUnrotated;
  constexpr int kHeadRows = kUnrotated + LatentShape::kValue;
  static_assert(kKeyBlock <= kTileRows && kHeadRows <= kTileStrips * kStripRows);
  Tile tile;
  tile.weight = up.slice_rows(head * kHeadRows, kHeadRows);
  tile.rows = block.count;
  std::copy_n(block.keys, block.count, tile.inputs);
  kernels.multiply(tile, room.tile);
  for (int i = 0; i < block.count; ++i) {
    kernels.narrow(room.tile.sums[i], kUnrotated, 1.0F, room.keys[i]);
    std::copy_n(block.keys[i] + LatentShape::kLatent, LatentShape::kRotary, room.keys[i] + kUnrotated);
    kernels.narrow(room.tile.sums[i] + kUnrotated, LatentShape::kValue, 1.0F, room.values[i]);
    block.keys[i] = room.keys[i];
    block.values[i] = room.values[i];
  }
}

}  // namespace

PromptScratch::PromptScratch(Arena& arena, int threads, int value_size, bool expands)
    : most_queries(expands ? 1024 : 192),
      workspaces(arena.take<AttentionWorkspace>(threads)),
      widened(arena.take<WidenedBlock>(threads)),
      expansions(arena.take<Expansion>(expands ? threads : 0)),
      partials(take_partial(arena, static_cast<size_t>(threads) * most_queries, value_size)) {}

void attend_prompts(const Context& context, const Attending& step, const StripMatrix* up,
                    const PromptScratch& scratch) {
  const EntryShape& shape = step.cache.shape;
  const bool expands = up != nullptr;
  const int key_heads = expands ? shape.group : shape.key_heads;
  const int group = expands ? 1 : shape.group;
  const HeadSizes sizes = expands ? Expansion::kSizes : shape.sizes;

  std::vector<Task> tasks;
  for (int most = scratch.most_queries; most >= scratch.most_queries / 8; most /= 2) {
    tasks = divide(step.cache.layout.host_segments, key_heads, group, most);
    if (std::ssize(tasks) >= context.pool.threads()) break;
  }

  context.pool.run(static_cast<int>(tasks.size()), [&](int index, int thread) {
    const Task& task = tasks[index];
    const PromptSegment& segment = *task.segment;
    const int first_head = task.key_head * group;
    const Queries queries{.rows = step.queries.slice_rows(segment.first_row, segment.rows)
                                      .slice_cols(first_head * sizes.key, group * sizes.key),
                          .sizes = sizes,
                          .heads = group,
                          .first = task.first_query,
                          .count = task.queries,
                          .first_position = segment.first_position,
                          .softmax_scale = step.softmax_scale};
    const Partial partial = scratch.partials.from(thread * scratch.most_queries);
    partial.reset(queries.count);
    const int last = queries.position(queries.count - 1);
    step.cache.for_each_block(
        segment.first_row, expands ? 0 : task.key_head, 0, last, scratch.widened[thread],
        [&](KeyBlock& block, Upcoming next) {
          if (expands) expand(context.kernels, *up, task.key_head, scratch.expansions[thread], block);
          context.kernels.attend(queries, block, next, partial, scratch.workspaces[thread]);
        });
    for (int i = 0; i < queries.count; ++i) {
      const int query = task.first_query + i;
      step.finish(context.kernels, partial.from(i), segment.first_row + query / group,
                  first_head + query % group);
    }
  });
}

}  // namespace baleen::cpu
