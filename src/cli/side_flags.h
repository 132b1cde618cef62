#pragma once

// Attention apart from experts, by the keys of vLLM's plug-in: --additional-config '{"afd": {...}}'.

#include <optional>

#include "cli/argument.h"

namespace baleen {

struct SideFlags {
  using Given = std::optional<Argument>;

  Argument whole;
  Given role;
  Given host;
  Given port;
  Given attention_ranks;
  Given ffn_ranks;
  Given attention_nodes;
  Given ffn_nodes;
};

}  // namespace baleen
