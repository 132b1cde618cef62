#pragma once

// The flags about ranks. What each means depends on the others, and on which peer's spelling it has, so they
// are kept as given and read together.

#include <optional>

#include "cli/argument.h"
#include "cli/side_flags.h"

namespace baleen {

struct Settings;

struct RankFlags {
  using Given = std::optional<Argument>;

  Given tensor_size;
  Given data_size;
  Given dp_attention;
  Given expert_parallel;
  Given expert_size;
  Given running_requests;  // and the next: limits that SGLang's spellings make totals
  Given step_tokens;

  Given all2all_backend;
  Given all2all_variable;
  Given moe_backend;
  Given deepep;
  Given deepep_mode;
  Given low_latency_rows;
  Given dual_batch;
  Given decode_threshold;
  Given prefill_threshold;

  Given nodes;
  Given node;
  Given local_groups;
  Given first_group;
  Given headless;
  Given master_address;
  Given master_port;
  Given data_address;
  Given data_port;
  Given meeting_timeout;
  Given own_endpoint;  // asks for HTTP on every node, or for every group
  Given endpoint_group;

  std::optional<SideFlags> sides;
};

// Turns `settings.ranks` into the layout, the exchange's options and this node's place. Throws UsageError.
void resolve_ranks(Settings& settings);

}  // namespace baleen
