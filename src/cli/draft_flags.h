#pragma once

// Speculation with the checkpoint's draft layer, in vLLM's and SGLang's spellings.

#include <optional>
#include <utility>
#include <vector>

#include "cli/argument.h"

namespace baleen {

struct Settings;

struct DraftFlags {
  std::optional<Argument> method;
  std::optional<Argument> model;
  std::vector<std::pair<Argument, int>> counts;  // each flag that says how many drafts, and what it says
};

// Throws UsageError where flags disagree.
void resolve_drafts(Settings& settings);

}  // namespace baleen
