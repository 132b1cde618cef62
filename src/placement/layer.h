#pragma once

// One layer while it is being balanced. Loads are whole numbers held in doubles, so their sums are exact and
// a change can be undone without a trace. Nothing here or in its users calls the mathematics library, sorts
// unstably or reads a clock, which is why every machine comes to the same placement.

#include <cstdint>
#include <span>
#include <vector>

#include "placement/balance.h"

namespace baleen {

// A BalanceTarget that has been checked. A pool is a node where groups stay on nodes, and otherwise all
// blocks, with all experts as one group.
struct Shape {
  Shape(const BalanceTarget& target, int expert_count);

  int block_size() const { return slots / blocks; }
  int pool_blocks() const { return blocks / pools; }
  int pool_slots() const { return slots / pools; }
  int group_size() const { return experts / groups; }

  int experts;
  int slots;
  int blocks;
  int pools;
  int groups;
};

// What a block carries in a layer that is perfectly even.
inline constexpr double kEvenLoad = 0x1p36;

// Each expert's count, scaled so that the blocks' mean is kEvenLoad. With no counts, experts weigh alike.
std::vector<double> weights_of(std::span<const int64_t> counts, int blocks);

using Row = std::vector<ExpertId>;
// [groups][pools]: whether the group's experts may be in the pool.
using Reach = Grid<uint8_t>;

class Layer {
 public:
  static constexpr int kEmpty = -1;

  // Holds what `reach` allows of `origin`, against which copies are counted. That may be all kNone.
  Layer(const Shape& shape, std::span<const double> weights, std::span<const ExpertId> origin, Reach reach);

  // An expert or kEmpty. The other replicas of both the old and the new expert change their share.
  void put(int slot, int expert);
  void swap(int slot, int other);

  const Shape& shape() const { return shape_; }
  int block_of(int slot) const { return block_of_[slot]; }
  int pool_of(int block) const { return block / shape_.pool_blocks(); }
  int expert(int slot) const { return experts_[slot]; }
  const std::vector<int>& slots_of(int expert) const { return slots_of_[expert]; }
  int replicas(int expert) const { return static_cast<int>(slots_of_[expert].size()); }
  double weight(int expert) const { return weights_[expert]; }
  double share(int slot) const { return shares_[slot]; }
  double share_among(int expert, int replicas) const {
    return static_cast<double>(static_cast<int64_t>(weights_[expert] / replicas));
  }
  std::span<const double> loads() const { return loads_; }
  int busiest() const;

  bool reaches(int expert, int pool) const { return reach_[expert / shape_.group_size()][pool] != 0; }
  // Whether pools may hold the same group, and so can trade experts.
  bool is_loose() const { return loose_; }
  // A block holds an expert once, unless it has more slots than its pool has experts.
  int most_in_block(int block) const { return most_in_block_[pool_of(block)]; }
  bool takes(int block, int expert) const {
    return held_[block][expert] < most_in_block(block) && reaches(expert, pool_of(block));
  }
  // 1 if the block would have to be sent the expert.
  int cost(int block, int expert) const { return had_[block][expert] == 0; }
  int copies() const { return copies_; }
  Row row() const;

 private:
  void enter(int slot, int expert);
  void leave(int slot);
  void spread(int expert);

  Shape shape_;
  std::span<const double> weights_;
  Reach reach_;
  bool loose_ = false;
  std::vector<int> most_in_block_;  // by pool
  std::vector<int> block_of_;
  std::vector<int> experts_;
  std::vector<double> shares_;
  std::vector<double> loads_;
  std::vector<std::vector<int>> slots_of_;
  Grid<uint16_t> held_;  // [blocks][experts]
  Grid<uint8_t> had_;
  int copies_ = 0;
};

// Fills the empty slots so that every expert has one. Each group must reach one pool.
void pack(Layer& layer);

// Makes one change of a few slots that lightens the busiest block, and returns false if it finds none. It
// looks for the most load above `level` that can be removed for each copy.
bool relieve(Layer& layer, double level);
// The same with a wider search, at several times the cost.
bool relieve_widely(Layer& layer, double level);

}  // namespace baleen
