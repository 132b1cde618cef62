// The greedy start: choose how many replicas each expert of a pool gets, then deal them out, heaviest first.

#include <algorithm>
#include <numeric>

#include "placement/layer.h"

namespace baleen {
namespace {

class PoolPacker {
 public:
  PoolPacker(Layer& layer, int pool)
      : layer_(layer),
        size_(layer.shape().block_size()),
        first_block_(pool * layer.shape().pool_blocks()),
        empty_(layer.shape().pool_blocks()),
        wanted_(layer.shape().experts) {
    for (int expert = 0; expert < layer.shape().experts; ++expert) {
      if (!layer.reaches(expert, pool)) continue;
      experts_.push_back(expert);
      wanted_[expert] = std::max(1, layer.replicas(expert));
    }
  }

  void run() {
    choose_replicas();
    std::vector<double> loads(empty_.size());  // at the shares that experts will end with
    for (int slot = first_block_ * size_; slot < end_block() * size_; ++slot) {
      const int block = layer_.block_of(slot) - first_block_;
      if (layer_.expert(slot) == Layer::kEmpty) {
        empty_[block].push_back(slot);
      } else {
        loads[block] += share(layer_.expert(slot));
      }
    }
    std::vector<int> waiting;
    for (const int expert : experts_)
      waiting.insert(waiting.end(), wanted_[expert] - layer_.replicas(expert), expert);
    std::ranges::stable_sort(waiting, std::greater(), [&](int expert) { return share(expert); });
    double load_left = 0;
    for (const int expert : waiting) load_left += share(expert);

    for (size_t i = 0; i < waiting.size(); ++i) {
      // An empty slot will not stay so, and counts as the mean of what is still to come.
      const double usual = load_left / static_cast<double>(waiting.size() - i);
      const int expert = waiting[i];
      int best = -1;
      int any = -1;
      double least = 0;
      for (int block = 0; block < std::ssize(empty_); ++block) {
        if (empty_[block].empty()) continue;
        any = block;
        const double outlook = loads[block] + usual * static_cast<double>(empty_[block].size());
        if ((best >= 0 && outlook >= least) || !layer_.takes(first_block_ + block, expert)) continue;
        best = block;
        least = outlook;
      }
      const int block = best >= 0 ? best : any;
      const int slot = empty_[block].back();
      empty_[block].pop_back();
      layer_.put(slot, expert);
      if (best < 0) {
        const int other = trade_away(slot);
        loads[layer_.block_of(other) - first_block_] += share(expert) - share(layer_.expert(slot));
      }
      loads[block] += share(layer_.expert(slot));
      load_left -= share(expert);
    }
  }

 private:
  int end_block() const { return first_block_ + layer_.shape().pool_blocks(); }
  double share(int expert) const { return layer_.share_among(expert, wanted_[expert]); }

  // Replicas that are there stay, unless an expert that has none needs the slot.
  void choose_replicas() {
    const int most = layer_.most_in_block(first_block_) * layer_.shape().pool_blocks();
    int spare = layer_.shape().pool_slots() - std::accumulate(wanted_.begin(), wanted_.end(), 0);
    for (; spare > 0; --spare) {
      ++wanted_[std::ranges::max(experts_, {},
                                 [&](int expert) { return wanted_[expert] < most ? share(expert) : -1; })];
    }
    for (; spare < 0; ++spare) {
      const int least_missed = std::ranges::min(experts_, {}, [&](int expert) {
        return std::pair(wanted_[expert] == 1, layer_.share_among(expert, std::max(1, wanted_[expert] - 1)));
      });
      --wanted_[least_missed];
      layer_.put(layer_.slots_of(least_missed).back(), Layer::kEmpty);
    }
  }

  // For a replica that found room only beside its twin. Returns where it is now.
  int trade_away(int slot) {
    int best = slot;
    for (int other = first_block_ * size_; other < end_block() * size_; ++other) {
      const int expert = layer_.expert(other);
      if (expert == Layer::kEmpty || !layer_.takes(layer_.block_of(slot), expert) ||
          !layer_.takes(layer_.block_of(other), layer_.expert(slot)))
        continue;
      if (best == slot || share(expert) < share(layer_.expert(best))) best = other;
    }
    layer_.swap(slot, best);
    return best;
  }

  Layer& layer_;
  int size_;
  int first_block_;
  std::vector<std::vector<int>> empty_;  // slots, for each of the pool's blocks
  std::vector<int> experts_;
  std::vector<int> wanted_;  // replicas
};

}  // namespace

void pack(Layer& layer) {
  for (int pool = 0; pool < layer.shape().pools; ++pool) PoolPacker(layer, pool).run();
}

}  // namespace baleen
