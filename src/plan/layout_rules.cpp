#include "plan/layout_rules.h"

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "core/error.h"
#include "ops/wire.h"
#include "plan/share.h"

namespace baleen {
namespace {

// Says what is wrong with a value, or nothing.
using Objection = std::function<std::string(int)>;

// "2, 4 or 8": the nearest values that work. 1 is offered only where no other does.
std::string alternatives(int wanted, const Objection& objection) {
  constexpr size_t kOffered = 3;
  std::vector<int> values;
  for (int value = 2; value <= Layout::kMaxRanks; ++value) {
    if (objection(value).empty()) values.push_back(value);
  }
  if (values.empty()) return objection(1).empty() ? "1" : "another number of ranks";
  std::ranges::sort(values, {}, [&](int value) { return std::pair(std::abs(value - wanted), value); });
  values.resize(std::min(values.size(), kOffered));
  std::ranges::sort(values);
  std::string text;
  for (const int value : values)
    text += fmt::format("{}{}", text.empty() ? "" : value == values.back() ? " or " : ", ", value);
  return text;
}

void check(std::string_view name, int value, const Objection& objection, std::string_view hint = {}) {
  const std::string reason = objection(value);
  if (!reason.empty()) fail("{}={} {}; use {}{}", name, value, reason, alternatives(value, objection), hint);
}

// Dense layers, shared experts and the vocabulary set no limit, as a member may hold none of them.
std::string object_to_group(const ModelConfig& config, int size) {
  const int heads = config.heads();
  if (heads % size != 0) return fmt::format("does not divide {} attention heads", heads);
  if (const auto* grouped = std::get_if<GroupedConfig>(&config.attention)) {
    if (grouped->kv_heads % size != 0 && size % grouped->kv_heads != 0)
      return fmt::format("neither divides {} KV heads nor is a multiple of them", grouped->kv_heads);
    const int channels = heads / size * grouped->head_size;
    if (size > 1 && channels % slicing_unit(config.formats[Projections::kAttention]) != 0) {
      return fmt::format("leaves a rank {} channels of attention, which cuts the FP8 blocks of {}", channels,
                         kFp8Block);
    }
  }
  if (const auto* compressed = std::get_if<CompressedConfig>(&config.attention)) {
    if (compressed->output_groups % size != 0)
      return fmt::format("does not divide attention's {} output groups", compressed->output_groups);
  }
  return {};
}

std::string object_to_blocks(const ModelConfig& config, int ranks, int blocks) {
  const MoeConfig& moe = *config.moe;
  if (ranks % blocks != 0) return fmt::format("does not divide {} ranks", ranks);
  if (blocks > moe.rule.experts) return fmt::format("is more than the {} experts", moe.rule.experts);
  const int unit = slicing_unit(config.formats[Projections::kRoutedExperts]);
  if (ranks / blocks > ceil_div(moe.expert_width, unit)) {
    return fmt::format("slices each expert over {} ranks, and a width of {} makes only {} pieces of {}",
                       ranks / blocks, moe.expert_width, ceil_div(moe.expert_width, unit), unit);
  }
  return {};
}

std::string object_to_nodes(const Layout& layout, int nodes) {
  const int ranks = layout.attention_ranks();
  if (ranks % nodes != 0) return fmt::format("does not divide {} ranks", ranks);
  const int size = ranks / nodes;
  if (size % layout.group_size != 0 && layout.group_size % size != 0) {
    return fmt::format("puts {} ranks on a node, and a group of {} must lie within a node or be whole nodes",
                       size, layout.group_size);
  }
  return {};
}

void check_sides(const Layout& layout, const ModelConfig& config) {
  require(config.moe.has_value(),
          "attention/FFN disaggregation needs a model with routed experts, and {} has none",
          config.model_type);
  require(layout.ffn_ranks <= Layout::kMaxRanks - layout.attention_ranks(),
          "num_attention_ranks={} and num_ffn_ranks={} make more than {} ranks", layout.attention_ranks(),
          layout.ffn_ranks, Layout::kMaxRanks);
  require(layout.ffn_nodes >= 1 && layout.attention_nodes() >= 1 && layout.ffn_ranks % layout.ffn_nodes == 0,
          "each side needs nodes of its own, and {} FFN ranks cannot have {} of {} nodes", layout.ffn_ranks,
          layout.ffn_nodes, layout.nodes);
}

}  // namespace

Layout checked_layout(Layout layout, const ModelConfig& config) {
  if (!config.moe) layout.expert_slices = 1;
  if (layout == Layout{}) return layout;
  require(layout.groups >= 1 && layout.group_size >= 1 &&
              int64_t{layout.groups} * layout.group_size <= Layout::kMaxRanks,
          "dp={} and tp={} must make from 1 to {} ranks", layout.groups, layout.group_size,
          Layout::kMaxRanks);
  require(layout.nodes >= 1, "--nnodes must be at least 1, not {}", layout.nodes);
  require(config.layers + config.drafts <= Fault::kNoLayer,
          "a model on several ranks may have {} layers, and this one has {}", Fault::kNoLayer,
          config.layers + config.drafts);
  if (layout.has_sides()) check_sides(layout, config);

  check("tp", layout.group_size, [&](int size) { return object_to_group(config, size); });
  check("--nnodes", layout.attention_nodes(), [&](int nodes) { return object_to_nodes(layout, nodes); });
  if (!config.moe) return layout;
  const int holders = layout.holders().count;
  require(layout.expert_slices >= 1 && holders % layout.expert_slices == 0,
          "experts cannot be sliced {} ways, which does not divide {} ranks", layout.expert_slices, holders);
  const Objection blocks = [&](int count) { return object_to_blocks(config, holders, count); };
  check("ep", layout.blocks(), blocks, blocks(holders).empty() ? ", or --enable-expert-parallel" : "");
  return layout;
}

}  // namespace baleen
