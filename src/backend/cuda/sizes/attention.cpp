#include "backend/cuda/sizes/attention.h"

#include "backend/cuda/sizes/products.h"
#include "core/error.h"

namespace baleen::cuda {
namespace attention {
namespace {

constexpr int kEntryWidth = LatentShape::cache_width();
constexpr int kMaxHeads = 128;
constexpr int kMostNarrowHeads = 32;
constexpr size_t kAlignment = 1024;

// A window has room for twice a step's rows, within these limits. It sets the speed and never the bits.
constexpr int kFewestSlots = 2048;
constexpr int kMostSlots = 8192;
constexpr size_t kMostWindowBytes = size_t{256} << 20;

}  // namespace

void require_supported(const LatentShape& shape) {
  require(shape.heads >= 1 && shape.heads <= kMaxHeads,
          "latent attention takes 1 to {} heads on CUDA, not {}", kMaxHeads, shape.heads);
}

bool is_wide(int heads) { return heads > kMostNarrowHeads; }

PartialsShape partials_of(const LatentShape& shape) {
  constexpr Splitting kWide = {.density = 0.25F, .max_splits = 16, .length_bits = 5};
  constexpr Splitting kNarrow = {.density = 4.0F, .few_splits = 8, .length_bits = 4};
  return {.splitting = is_wide(shape.heads) ? kWide : kNarrow,
          .heads = shape.heads,
          .width = LatentShape::kLatent};
}

PartialsShape partials_of(const GroupedShape& shape) {
  require(std::ranges::count(GroupedShape::kHeadSizes, shape.head_size) == 1,
          "attention heads have 64 or 128 channels on CUDA, not {}", shape.head_size);
  require(shape.kv_heads > 0 && shape.heads > 0 && shape.heads % shape.kv_heads == 0,
          "{} query heads cannot share {} key heads equally", shape.heads, shape.kv_heads);
  return {.splitting = {.density = 1.0F}, .heads = shape.heads, .width = shape.head_size};
}

PartialsShape partials_of(const CompressedShape& shape) {
  static_assert(CompressedShape::kHeadSize == LatentShape::kLatent);
  require_supported({.heads = shape.heads});
  return partials_of(LatentShape{.heads = shape.heads});
}

size_t absorbed_bytes(const LatentShape& shape, int rows) {
  return round_up(sizeof(Bf16) * rows * shape.heads * kEntryWidth, kAlignment);
}

size_t recent_bytes(const CompressedShape& shape, int rows) {
  return round_up(partials_of(shape).unsplit().bytes(rows), kAlignment);
}

WindowShape window_of(const LatentShape& shape) {
  return {shape.heads, kEntryWidth, shape.up_projection().rows};
}
WindowShape window_of(const GroupedShape& shape) { return {shape.heads, shape.cache_width()}; }

size_t WindowShape::carried_bytes(int prompt_rows) const {
  return round_up(sizeof(Carried) * prompt_rows * heads * Carried::kPerHead, kAlignment);
}

int WindowShape::slots_within(size_t bytes) const {
  const auto slots = static_cast<int>(std::min<size_t>(bytes / slot_bytes(), kMostSlots));
  return slots / kPrefillKeys * kPrefillKeys;
}

size_t WindowShape::bytes(const StepLimits& limits) const {
  if (limits.segments == 0) return 0;
  const int wanted = std::min(round_up(2 * limits.rows, kPrefillKeys), slots_within(kMostWindowBytes));
  return carried_bytes(limits.rows) + std::max(wanted, kFewestSlots) * slot_bytes();
}

}  // namespace attention

size_t packed_bytes(const LatentShape& shape) { return packed_bytes(shape.up_projection()); }

size_t attention_scratch_bytes(const LatentShape& shape, const StepLimits& limits) {
  using namespace attention;
  require_supported(shape);
  const PartialsShape partials = partials_of(shape);
  const int launched = std::min(limits.rows, int{kDecodeRows});
  return std::max(absorbed_bytes(shape, limits.generated_rows) + partials.bytes(limits.generated_rows),
                  limits.chosen_keys ? absorbed_bytes(shape, launched) + partials.unsplit().bytes(launched)
                                     : window_of(shape).bytes(limits));
}

size_t attention_scratch_bytes(const GroupedShape& shape, const StepLimits& limits) {
  using namespace attention;
  const PartialsShape partials = partials_of(shape);
  return std::max({partials.bytes(limits.generated_rows), partials.unsplit().bytes(limits.rows),
                   window_of(shape).bytes(limits)});
}

size_t attention_scratch_bytes(const CompressedShape& shape, const StepLimits& limits) {
  using namespace attention;
  const size_t recent = recent_bytes(shape, limits.rows);
  return recent + std::max(partials_of(shape).bytes(limits.generated_rows), recent);
}

size_t attention_scratch_bytes(const IndexerShape& shape, const StepLimits& limits) {
  return shape.score_bytes(std::min(limits.rows, int{attention::kDecodeRows}));
}

}  // namespace baleen::cuda
