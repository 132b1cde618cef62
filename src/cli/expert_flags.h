#pragma once

// The flags about experts whose meaning depends on each other or on the layout.

#include <optional>

#include "cli/argument.h"

namespace baleen {

struct Settings;

struct ExpertFlags {
  using Given = std::optional<Argument>;

  Given redundant;
  Given location;
  Given strategy;
  Given dispatch;
  Given algorithm;

  Given rebalance;
  Given config;
  Given interval;
  Given layers_per_chunk;
  Given threshold;

  Given counted;
  Given recorder_steps;
};

// Turns `settings.placing` into the engine's options, once the ranks are resolved, and reads the file that
// --init-expert-location names. Throws Error.
void resolve_experts(Settings& settings);

}  // namespace baleen
