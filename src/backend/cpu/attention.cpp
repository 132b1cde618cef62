#include "backend/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "backend/cpu/operations.h"
#include "backend/cpu/products.h"
#include "backend/cpu/weights.h"
#include "core/error.h"

namespace baleen::cpu {
namespace {

constexpr int kLatent = LatentShape::kLatent;
constexpr int kRotary = LatentShape::kRotary;
constexpr int kUnrotated = LatentShape::kUnrotated;
constexpr int kValue = LatentShape::kValue;
constexpr int kQuery = kUnrotated + kRotary;
constexpr int kAbsorbedQuery = kLatent + kRotary;
constexpr int kAbsorbedPromptRows = 64;  // at a time

EntryShape entry_shape(const LatentShape& shape) {
  return {.key_heads = 1, .group = shape.heads, .width = kAbsorbedQuery, .sizes = {kAbsorbedQuery, kLatent}};
}

EntryShape entry_shape(const GroupedShape& shape) {
  const int size = shape.head_size;
  require(std::ranges::count(GroupedShape::kHeadSizes, size) > 0,
          "attention has no kernel for heads of size {}", size);
  return {shape.kv_heads, shape.heads / shape.kv_heads, 2 * size, size, {size, size}};
}

struct AbsorbedScratch {
  TileWorkspace* workspaces;
  Matrix queries;
  Matrix mixed;  // each head's average of the latents
  GeneratedScratch generated;

  AbsorbedScratch(Arena& arena, int threads, const LatentShape& shape, int rows)
      : workspaces(arena.take<TileWorkspace>(threads)),
        queries(arena.take_matrix(DType::kBf16, rows, shape.heads * kAbsorbedQuery)),
        mixed(arena.take_matrix(DType::kBf16, rows, shape.heads * kLatent)),
        generated(arena, threads, entry_shape(shape)) {}
};

// For generated rows, and for those with chosen keys: queries are carried into the latent space, and results
// out of it.
void attend_absorbed(const Context& context, const LatentAttentionArgs& args, Range range) {
  const auto& weights = static_cast<const LatentWeights&>(*args.weights);
  const int rows = range.count;
  const RowLayout layout = args.layout.singly(range);
  const Cache cache(context.kernels, entry_shape(weights.shape), layout, args.cache,
                    args.keys.from_row(range.first));
  const Matrix queries = args.queries.slice_rows(range.first, rows);
  Arena arena(args.scratch);
  const AbsorbedScratch scratch(arena, context.pool.threads(), weights.shape, rows);

  std::vector<Product> inward;
  std::vector<Product> outward;
  for (int head = 0; head < weights.shape.heads; ++head) {
    inward.push_back({.weight = weights.absorbing.slice_rows(head * kLatent, kLatent),
                      .input = {queries.slice_cols(head * kQuery, kUnrotated)},
                      .out = scratch.queries.slice_cols(head * kAbsorbedQuery, kLatent),
                      .rows = rows});
    outward.push_back({.weight = weights.up.slice_rows(head * (kUnrotated + kValue) + kUnrotated, kValue),
                       .input = {scratch.mixed.slice_cols(head * kLatent, kLatent)},
                       .out = args.out.slice_rows(range.first, rows).slice_cols(head * kValue, kValue),
                       .rows = rows});
    for (int r = 0; r < rows; ++r) {
      std::copy_n(queries.row<uint16_t>(r) + head * kQuery + kUnrotated, kRotary,
                  scratch.queries.row<uint16_t>(r) + head * kAbsorbedQuery + kLatent);
    }
  }
  run_products(context, inward, scratch.workspaces);
  attend_generated(context, {cache, scratch.queries, scratch.mixed, args.softmax_scale}, scratch.generated);
  run_products(context, outward, scratch.workspaces);
}

}  // namespace

Turn turn_at(const Rotary& rotary, int pairs, int position) {
  Turn turn;
  turn.pairs = pairs;
  for (int i = 0; i < pairs; ++i) {
    const float angle = static_cast<float>(position) * rotary.frequencies[i];
    turn.cos[i] = std::cos(angle) * rotary.magnitude;
    turn.sin[i] = std::sin(angle) * rotary.magnitude;
  }
  return turn;
}

void Attending::finish(const Kernels& kernels, const Partial& whole, int row, int head) const {
  const auto [largest, total] = *whole.softmax;
  const float sunk = sinks != nullptr ? std::exp2(sinks[head] * std::numbers::log2e_v<float> - largest) : 0;
  kernels.narrow(whole.sums, whole.value_size, 1 / (total + sunk),
                 out.row<uint16_t>(row) + head * whole.value_size);
}

Partial take_partial(Arena& arena, size_t queries, int value_size) {
  return {arena.take<float>(queries * value_size), arena.take<Softmax>(queries), value_size};
}

// The roles take turns with the scratch.
size_t attention_scratch_bytes(int threads, const LatentShape& shape, const StepLimits& limits) {
  const int rows =
      std::max(limits.generated_rows, limits.chosen_keys ? std::min(limits.rows, kAbsorbedPromptRows) : 0);
  return std::max(scratch_bytes_of<AbsorbedScratch>(threads, shape, rows),
                  scratch_bytes_of<PromptScratch>(threads, kValue, true));
}

size_t attention_scratch_bytes(int threads, const GroupedShape& shape) {
  return std::max(scratch_bytes_of<GeneratedScratch>(threads, entry_shape(shape)),
                  scratch_bytes_of<PromptScratch>(threads, shape.head_size, false));
}

void latent_attention(const Context& context, const LatentAttentionArgs& args) {
  const Kernels& kernels = context.kernels;
  const auto& weights = static_cast<const LatentWeights&>(*args.weights);
  const Cache cache(kernels, entry_shape(weights.shape), args.layout, args.cache);
  context.pool.for_each_row(args.out.rows, args.queries.cols, [&](int r) {
    const int position = args.layout.positions[r];
    if (position < 0) return;
    const Turn turn = turn_at(args.rotary, kRotary / 2, position);
    const uint16_t* latent = args.latents.row<uint16_t>(r);
    uint16_t entry[LatentShape::cache_width()];
    kernels.norm_bf16(latent, kLatent, args.norm_weight, args.norm_eps, entry);
    kernels.rotate_adjacent(latent + kLatent, turn, entry + kLatent);
    cache.store(r, 0, entry);
    for (int head = 0; head < weights.shape.heads; ++head) {
      uint16_t* channels = args.queries.row<uint16_t>(r) + head * kQuery + kUnrotated;
      kernels.rotate_adjacent(channels, turn, channels);
    }
  });

  if (args.layout.generated_rows > 0) attend_absorbed(context, args, {0, args.layout.generated_rows});
  if (!args.keys.all()) {
    for (int first = args.layout.generated_rows; first < args.out.rows; first += kAbsorbedPromptRows)
      attend_absorbed(context, args, {first, std::min(kAbsorbedPromptRows, args.out.rows - first)});
    return;
  }
  Arena arena(args.scratch);
  attend_prompts(context, {cache, args.queries, args.out, args.softmax_scale}, &weights.up,
                 {arena, context.pool.threads(), kValue, true});
}

void grouped_attention(const Context& context, const GroupedAttentionArgs& args) {
  const int size = args.shape.head_size;
  const RowLayout layout = args.window > 0 ? args.layout.singly({0, args.out.rows}) : args.layout;
  const Cache cache(context.kernels, entry_shape(args.shape), layout, args.cache, {.window = args.window});
  context.pool.for_each_row(args.out.rows, args.queries.cols + args.shape.cache_width(), [&](int r) {
    const int position = args.layout.positions[r];
    if (position < 0) return;
    const Turn turn = turn_at(args.rotary, size / 2, position);
    for (int head = 0; head < args.shape.kv_heads; ++head) {
      uint16_t entry[2 * std::ranges::max(GroupedShape::kHeadSizes)];
      context.kernels.rotate_halves(args.keys.row<uint16_t>(r) + head * size, turn, entry);
      std::copy_n(args.values.row<uint16_t>(r) + head * size, size, entry + size);
      cache.store(r, head, entry);
    }
    for (int head = 0; head < args.shape.heads; ++head) {
      uint16_t* channels = args.queries.row<uint16_t>(r) + head * size;
      context.kernels.rotate_halves(channels, turn, channels);
    }
  });

  const Attending step{cache, args.queries, args.out, args.softmax_scale, args.sinks};
  Arena generated_arena(args.scratch);
  attend_generated(context, step, {generated_arena, context.pool.threads(), cache.shape});
  Arena prompt_arena(args.scratch);
  attend_prompts(context, step, nullptr, {prompt_arena, context.pool.threads(), size, false});
}

}  // namespace baleen::cpu
