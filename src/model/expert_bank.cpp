#include "model/expert_bank.h"

#include <algorithm>
#include <utility>

namespace baleen {

ExpertBank::ExpertBank(const ExpertPlan& plan, const Layout& layout, int rank, Buffer tables)
    : plan_(plan), layout_(layout), rank_(rank), tables_(std::move(tables)) {}

void ExpertBank::add_layer(const PackedMlps* weights, const std::vector<ExpertId>& held) {
  layers_.push_back({weights, std::vector<HeldExpert>(plan_.slots_per_block())});
  for (size_t slot = 0; slot < held.size(); ++slot) layers_.back().held[slot].expert = held[slot];
}

int32_t* ExpertBank::tables(int layer) const {
  return reinterpret_cast<int32_t*>(tables_.get()) + index(layer) * plan_.tables().words;
}

SlotTable ExpertBank::slot_table(int layer) const {
  if (!tables_) return {};
  const bool chooses = plan_.redundant > 0 && plan_.choice == ReplicaChoice::kDynamic;
  return {reinterpret_cast<const SlotId*>(tables(layer) + plan_.tables().slots),
          chooses ? tables(layer) : nullptr};
}

const ExpertId* ExpertBank::held_table(int layer) const {
  return reinterpret_cast<const ExpertId*>(tables(layer) + plan_.tables().held);
}

void ExpertBank::write_tables(int layer, std::span<const ExpertId> placement, int32_t* out) const {
  std::vector<std::vector<SlotId>> replicas(plan_.experts);
  for (int slot = 0; slot < std::ssize(placement); ++slot) {
    if (placement[slot] != ExpertId::kNone)
      replicas[static_cast<size_t>(placement[slot])].push_back(SlotId{slot});
  }
  const TableLayout at = plan_.tables();
  std::fill_n(out, at.words, 0);
  int count = 0;
  for (int expert = 0; expert < plan_.experts; ++expert) {
    std::vector<SlotId>& choices = replicas[expert];
    if (plan_.choice == ReplicaChoice::kStatic && choices.size() > 1)
      choices = {fixed_replica(choices, layout_, plan_.slots_per_block(), rank_)};
    for (const SlotId slot : choices) out[at.slots + count++] = static_cast<int32_t>(slot);
    out[expert + 1] = count;
  }
  std::ranges::transform(held(layer), out + at.held,
                         [](const HeldExpert& each) { return static_cast<int32_t>(each.expert); });
}

SlotId fixed_replica(std::span<const SlotId> replicas, const Layout& layout, int slots_per_block, int rank) {
  if (!layout.attends(rank)) return replicas.front();
  const auto distance = [&](int sender, SlotId slot) {
    const Range block{layout.holder(static_cast<int>(slot) / slots_per_block, 0), layout.expert_slices};
    if (block.holds(sender)) return 0;
    return layout.node_of(block.first) == layout.node_of(sender) ? 1 : 2;
  };
  // Senders with a near replica have less choice, so they choose first.
  std::vector<int> senders(replicas.size());
  for (int reach = 0;; ++reach) {
    for (int sender = 0; sender < layout.attention_ranks(); ++sender) {
      const auto cost = [&](size_t i) { return std::pair(distance(sender, replicas[i]), senders[i]); };
      size_t best = 0;
      for (size_t i = 1; i < replicas.size(); ++i) best = cost(i) < cost(best) ? i : best;
      if (cost(best).first != reach) continue;
      if (sender == rank) return replicas[best];
      ++senders[best];
    }
  }
}

}  // namespace baleen
