#pragma once

#include <vector>

#include "plan/remedies.h"

namespace baleen {

// Plans one model on one kind of device, which need not be present. Every plan that an engine starts from is
// made here.
struct Planner {
  SharedDescription model;
  const Sizing& sizing;
  MemoryUse memory;  // as a rank's back end reports it
  NodeTraits node;

  // Whether it fits or not. Throws Error if the options cannot work together.
  Plan plan(const EngineOptions& options) const;
  std::vector<Remedy> remedies(const EngineOptions& options, const Plan& refused) const;
};

}  // namespace baleen
