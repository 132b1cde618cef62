#pragma once

#include <span>
#include <vector>

#include "ops/backend.h"
#include "plan/expert_plan.h"

namespace baleen {

struct HeldExpert {
  ExpertId expert = ExpertId::kNone;
  uint64_t digest = 0;  // of its weights as they were loaded, where they may move
};

// One rank's routed experts, with the tables on its device that say where every expert is and which are here.
// Passes read both at fixed addresses, so either may change between two of them, under graphs too.
class ExpertBank {
 public:
  // `tables` has room for those of every layer with experts. A lone rank has none.
  ExpertBank(const ExpertPlan& plan, const Layout& layout, int rank, Buffer tables);

  // In the order of layers. `held` is what `weights` were packed from: were the table of it derived from the
  // placement, a wrong placement would agree with itself. A rank that only attends has neither.
  void add_layer(const PackedMlps* weights, const std::vector<ExpertId>& held);

  const PackedMlps& weights(int layer) const { return *layers_[index(layer)].weights; }
  std::span<const HeldExpert> held(int layer) const { return layers_[index(layer)].held; }
  std::span<HeldExpert> held(int layer) { return layers_[index(layer)].held; }

  // Fills TableLayout::words of host memory, for the caller to upload to `tables`.
  void write_tables(int layer, std::span<const ExpertId> placement, int32_t* out) const;

  // On the device.
  int32_t* tables(int layer) const;
  SlotTable slot_table(int layer) const;
  const ExpertId* held_table(int layer) const;

 private:
  struct Layer {
    const PackedMlps* weights;
    std::vector<HeldExpert> held;
  };

  int index(int layer) const { return layer - plan_.layers.first; }

  ExpertPlan plan_;
  Layout layout_;
  int rank_;
  Buffer tables_;
  std::vector<Layer> layers_;
};

// The replica that a rank always uses: one of its own block, else of its node, else of all, and among those
// the one that leaves the replicas' numbers of senders most even. `replicas` ascend.
SlotId fixed_replica(std::span<const SlotId> replicas, const Layout& layout, int slots_per_block, int rank);

}  // namespace baleen
