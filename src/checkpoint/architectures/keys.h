#pragma once

// The keys of config.json that several architectures read alike.

#include <optional>
#include <string_view>

#include "checkpoint/config.h"
#include "checkpoint/fields.h"

namespace baleen {

inline constexpr int kMaxLayers = 256;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxHeads = 128;

// A size that is some weight's input width.
int read_width(const Fields& fields, std::string_view key, std::optional<int> fallback = {});
int read_head_size(const Fields& fields, std::string_view key, int fallback);
float read_multiplier(const Fields& fields, std::string_view key, double fallback = 1);
RoutingRule read_expert_counts(const Fields& fields, std::string_view experts_key);
int read_draft_layers(const Fields& fields);
IndexerConfig read_indexer(const Fields& fields);
// With its rotation and its softmax's scale.
void read_grouped_attention(const Fields& fields, ModelConfig& config);

}  // namespace baleen
