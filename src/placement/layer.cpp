#include "placement/layer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"

namespace baleen {

Shape::Shape(const BalanceTarget& target, int expert_count)
    : experts(expert_count), slots(target.slots), blocks(target.blocks), pools(1), groups(1) {
  require(experts > 0 && experts <= slots && slots <= kMostSlots,
          "{} experts cannot go in {} slots; each needs one, and the limit is {}", experts, slots,
          kMostSlots);
  require(blocks > 0 && slots % blocks == 0, "{} slots do not divide among {} ranks", slots, blocks);
  require(target.nodes > 0 && blocks % target.nodes == 0, "{} ranks do not divide among {} nodes", blocks,
          target.nodes);
  if (!target.keeps_groups()) return;
  require(experts % target.groups == 0, "{} experts do not divide into {} groups", experts, target.groups);
  pools = target.nodes;
  groups = target.groups;
}

std::vector<double> weights_of(std::span<const int64_t> counts, int blocks) {
  std::vector<double> weights(counts.begin(), counts.end());
  if (!has_load(counts)) std::ranges::fill(weights, 1);
  const double scale = kEvenLoad * blocks / std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight = static_cast<double>(static_cast<int64_t>(weight * scale));
  return weights;
}

Layer::Layer(const Shape& shape, std::span<const double> weights, std::span<const ExpertId> origin,
             Reach reach)
    : shape_(shape),
      weights_(weights),
      reach_(std::move(reach)),
      block_of_(shape.slots),
      experts_(shape.slots, kEmpty),
      shares_(shape.slots),
      loads_(shape.blocks),
      slots_of_(shape.experts),
      held_(Grid<uint16_t>::filled(shape.blocks, shape.experts)),
      had_(Grid<uint8_t>::filled(shape.blocks, shape.experts)) {
  loose_ = std::ranges::count(reach_.cells, 1) > shape.groups;
  for (int pool = 0; pool < shape.pools; ++pool) {
    int groups = 0;
    for (int group = 0; group < shape.groups; ++group) groups += reach_[group][pool];
    most_in_block_.push_back(ceil_div(shape.block_size(), groups * shape.group_size()));
  }
  for (int slot = 0; slot < shape.slots; ++slot) {
    const int block = block_of_[slot] = slot / shape.block_size();
    const int expert = static_cast<int>(origin[slot]);
    if (expert == kEmpty) continue;
    had_[block][expert] = 1;
    if (reaches(expert, pool_of(block))) enter(slot, expert);
  }
  for (int expert = 0; expert < shape.experts; ++expert) spread(expert);
}

void Layer::enter(int slot, int expert) {
  experts_[slot] = expert;
  slots_of_[expert].push_back(slot);
  ++held_[block_of(slot)][expert];
  copies_ += cost(block_of(slot), expert);
}

void Layer::leave(int slot) {
  const int expert = std::exchange(experts_[slot], kEmpty);
  std::erase(slots_of_[expert], slot);
  --held_[block_of(slot)][expert];
  copies_ -= cost(block_of(slot), expert);
  loads_[block_of(slot)] -= std::exchange(shares_[slot], 0);
}

void Layer::spread(int expert) {
  if (replicas(expert) == 0) return;
  const double share = share_among(expert, replicas(expert));
  for (const int slot : slots_of_[expert])
    loads_[block_of(slot)] += share - std::exchange(shares_[slot], share);
}

void Layer::put(int slot, int expert) {
  if (const int old = experts_[slot]; old != kEmpty) {
    leave(slot);
    spread(old);
  }
  if (expert == kEmpty) return;
  enter(slot, expert);
  spread(expert);
}

void Layer::swap(int slot, int other) {
  const int expert = experts_[slot];
  put(slot, experts_[other]);
  put(other, expert);
}

int Layer::busiest() const { return static_cast<int>(std::ranges::max_element(loads_) - loads_.begin()); }

Row Layer::row() const {
  Row row(experts_.size());
  std::ranges::transform(experts_, row.begin(), [](int expert) { return ExpertId(expert); });
  return row;
}

}  // namespace baleen
