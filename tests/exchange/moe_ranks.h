#pragma once

// Two MoE layers on a cluster, with the exchanges that a model makes around them, and what one rank makes of
// the same rows.

#include <gtest/gtest.h>

#include <array>

#include "exchange/cluster.h"

namespace baleen::test {

inline constexpr int kLayers = 2;
inline constexpr RoutingRule kV3Rule{.experts = 256, .picks = 8, .groups = 8, .kept_groups = 4};

struct MoeSetup {
  Layout layout;
  RoutingRule rule = kV3Rule;
  int hidden = 160;
  bool fp8 = false;
  bool scattered = false;  // experts lie in random slots, so that sum groups are split
  int lanes = 1;
  int group_rows = 12;
  int round_picks = 24;
  double timeout_seconds = 0;  // 0 for one that suits the back end
  int cpu_threads = 1;
};

// The rows of all groups, one group after another.
struct Batch {
  std::vector<int> group_rows;
  HostMatrix input;
  HostMatrix shared;
  std::array<std::vector<ExpertId>, kLayers> picks;
  std::vector<float> weights;

  Range rows_of(int group) const;
};

struct BatchShape {
  std::vector<int> group_rows;  // repeated over the groups
  int padding_period = 0;       // every so many rows, one is padding
  int first_experts = 0;        // if not 0, only so many are ever picked
};

struct Outcome {
  std::vector<Fault> faults;        // by rank
  std::vector<HostMatrix> results;  // likewise: its group's rows
};

class MoeRanks {
 public:
  // What a rank believes and holds, for tests to spoil.
  struct Tables {
    SlotId* placement = nullptr;
    ExpertId* held = nullptr;
  };

  MoeRanks(const std::string& backend, const MoeSetup& setup);
  ~MoeRanks();

  Batch make_batch(const BatchShape& shape, uint64_t seed) const;
  // By `experts` and `combine` on one device, and with slices by the definition of SettleArgs.
  HostMatrix expect(Backend& device, const Batch& batch) const;

  Outcome run(const Batch& batch, ExchangeMode mode);
  // One rank's part of `run`.
  Fault run(ClusterRank& rank, const Batch& batch, ExchangeMode mode);
  // A low-latency step. A replay takes any batch with the same rows in each group, and goes by stretches on a
  // rank with a tap, if those were captured.
  void capture(const Batch& batch, bool stretches = false);
  Outcome replay(const Batch& batch);

  // Whether every rank that has no fault has the expected bits.
  testing::AssertionResult none_is_wrong(const Outcome& outcome, const Batch& batch,
                                         const HostMatrix& expected) const;
  // The same, and no rank has a fault.
  testing::AssertionResult all_are_right(const Outcome& outcome, const Batch& batch,
                                         const HostMatrix& expected) const;

  Tables tables(int rank) const;

  const MoeSetup setup;
  Cluster cluster;

 private:
  struct Memory;

  std::vector<MlpSource> experts_of_slice(int slice) const;
  void prepare(ClusterRank& rank);
  void load(ClusterRank& rank, const Batch& batch);
  void enqueue(ClusterRank& rank, const Batch& batch, ExchangeMode mode);
  Outcome step(const Batch& batch, const std::function<void(ClusterRank&)>& pass);

  std::vector<SlotId> placement_;
  std::vector<Memory> memory_;  // by rank
};

}  // namespace baleen::test
