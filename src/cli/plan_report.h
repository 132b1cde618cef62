#pragma once

#include <string>
#include <vector>

#include "engine/planner.h"

namespace baleen {

struct PlanReport {
  SharedDescription model;
  std::string device;
  EngineOptions options;
  Plan plan;
  int longest_context = 0;       // that would fit beside the other options, if any would
  std::vector<Remedy> remedies;  // if it does not fit
};

struct LayoutList {
  // Those that fit, the one with the most tokens of cache over all its groups first; or else the nearest
  // alone.
  std::vector<PlanReport> layouts;
};

std::string to_table(const PlanReport& report);
std::string to_json(const PlanReport& report);
std::string to_table(const LayoutList& list);
std::string to_json(const LayoutList& list);

}  // namespace baleen
