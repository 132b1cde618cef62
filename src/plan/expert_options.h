#pragma once

// What the user asks about where experts are, and about counting and moving them.

#include <cstdint>
#include <memory>
#include <optional>

namespace baleen {

struct ExpertFile;  // placement/files.h

enum class FirstPlacement : uint8_t { kLinear, kRoundRobin, kTrivial };
enum class ReplicaChoice : uint8_t { kDynamic, kStatic };
enum class RecorderMode : uint8_t { kStat, kStatApprox, kPerPass, kPerToken };

struct RebalanceOptions {
  int interval_steps = 1000;
  std::optional<int> window_steps;      // whose load counts; by default the interval
  std::optional<int> layers_per_chunk;  // by default as many as the staging memory holds
  double balanced_enough = 1;           // a mean load over the busiest rank's above which nothing moves
};

struct ExpertOptions {
  static constexpr int kAllSteps = -1;

  std::optional<int> redundant;  // by default what the file's placement has, or none
  FirstPlacement first = FirstPlacement::kLinear;
  std::shared_ptr<const ExpertFile> file;  // overrides `first`
  ReplicaChoice choice = ReplicaChoice::kDynamic;
  bool keep_groups_on_nodes = true;  // where their number divides by the nodes'
  std::optional<RebalanceOptions> rebalancing;
  bool counted = false;  // for the metrics, also without rebalancing or the recorder
  std::optional<RecorderMode> recorder;
  int recorder_steps = 1000;  // the latest are kept
};

}  // namespace baleen
