#pragma once

#include <functional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace baleen {

// Settings that have been planned, and fit.
struct Remedy {
  std::string flags;  // to add to the line, or with `new_layout` to put in place of its layout's
  bool new_layout = false;
  int max_model_len = 0;
  int64_t cache_tokens = 0;
};

// Plans the same model on the same device.
using Replan = std::function<Plan(const EngineOptions&)>;

// The nearest value of each setting that is enough alone, or else a few changes that are enough together;
// and, with `more_ranks`, the fewest ranks that are.
std::vector<Remedy> find_remedies(const EngineOptions& options, const Plan& refused, bool more_ranks,
                                  const Replan& replan);

// Lines that say what would fit, or that nothing near does.
std::string describe_remedies(const std::vector<Remedy>& remedies);

}  // namespace baleen
