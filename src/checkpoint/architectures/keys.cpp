#include "checkpoint/architectures/keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "checkpoint/rotary.h"
#include "ops/attention.h"
#include "ops/moe.h"

namespace baleen {
namespace {

constexpr int kWidthMultiple = 32;

}  // namespace

int read_width(const Fields& fields, std::string_view key, std::optional<int> fallback) {
  const int width = fields.integer(key, kWidthMultiple, kMaxWidth, fallback);
  if (width % kWidthMultiple != 0)
    fields.refuse(key, fmt::format("it must be a multiple of {}", kWidthMultiple));
  return width;
}

float read_multiplier(const Fields& fields, std::string_view key, double fallback) {
  return static_cast<float>(fields.number(key, 1e-6, 1e6, fallback));
}

RoutingRule read_expert_counts(const Fields& fields, std::string_view experts_key) {
  const int experts = fields.integer(experts_key, 1, kMaxExperts);
  return {.experts = experts,
          .picks = fields.integer("num_experts_per_tok", 1, std::min(experts, kMaxPicks))};
}

int read_draft_layers(const Fields& fields) {
  return fields.integer(
      fields.has("num_nextn_predict_layers") ? "num_nextn_predict_layers" : "num_mtp_layers", 0, 8, 0);
}

int read_head_size(const Fields& fields, std::string_view key, int fallback) {
  fields.integer(key, kWidthMultiple, 1024, fallback);
  return read_width(fields, key, fallback);
}

IndexerConfig read_indexer(const Fields& fields) {
  return {.heads = fields.integer("index_n_heads", 1, kMaxHeads, 64),
          .head_size = read_head_size(fields, "index_head_dim", 128),
          .kept_keys = fields.integer("index_topk", 1, 1 << 16)};
}

void read_grouped_attention(const Fields& fields, ModelConfig& config) {
  const int heads = fields.integer("num_attention_heads", 1, kMaxHeads);
  const int kv_heads = fields.integer("num_key_value_heads", 1, heads, heads);
  if (heads % kv_heads != 0) {
    fields.refuse("num_key_value_heads", fmt::format("it must divide the {} attention heads", heads));
  }
  const int head_size = fields.integer("head_dim", 0, kMaxWidth, config.hidden / heads);
  if (std::ranges::count(GroupedShape::kHeadSizes, head_size) == 0) {
    fields.refuse(
        fields.has("head_dim") ? "head_dim" : "num_attention_heads",
        fmt::format("that makes heads of {} channels, and only 64 and 128 are supported", head_size));
  }
  config.attention = GroupedConfig{.heads = heads, .kv_heads = kv_heads, .head_size = head_size};
  config.rotary = read_rotary(fields, head_size, config.max_positions).rotary;
  config.softmax_scale = static_cast<float>(1 / std::sqrt(head_size));
}

}  // namespace baleen
