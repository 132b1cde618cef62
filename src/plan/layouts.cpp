#include "plan/layouts.h"

#include <fmt/format.h>

namespace baleen {

int usual_nodes(int ranks) {
  constexpr int kNodeGpus = 8;
  int nodes = ceil_div(ranks, kNodeGpus);
  while (ranks % nodes != 0) ++nodes;
  return nodes;
}

std::vector<Layout> layouts_of(int ranks, int nodes) {
  std::vector<Layout> layouts;
  for (int size = 1; size <= ranks; ++size) {
    for (int slices = 1; ranks % size == 0 && slices <= ranks; ++slices) {
      if (ranks % slices == 0) layouts.push_back({ranks / size, size, slices, nodes});
    }
  }
  return layouts;
}

std::string flags_for(const Layout& layout, bool has_experts) {
  std::string flags = fmt::format("-tp {}", layout.group_size);
  if (layout.groups > 1) flags += fmt::format(" -dp {}", layout.groups);
  if (has_experts && layout.blocks() > 1)
    flags += layout.expert_slices == 1 ? " -ep" : fmt::format(" --ep-size {}", layout.blocks());
  if (!layout.has_sides())
    return layout.nodes > 1 ? fmt::format("{} --nnodes {}", flags, layout.nodes) : flags;
  const auto add = [&](const char* key, int value) {
    if (value > 1) flags += fmt::format(" --additional-config.afd.{}={}", key, value);
  };
  add("num_attention_ranks", layout.attention_ranks());
  add("num_ffn_ranks", layout.ffn_ranks);
  add("num_attention_nodes", layout.attention_nodes());
  add("num_ffn_nodes", layout.ffn_nodes);
  return flags;
}

}  // namespace baleen
