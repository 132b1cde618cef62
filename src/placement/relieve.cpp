// One step of the search. There are two moves: a swap of two slots, at two copies, and a handover of a spare
// replica's slot to another expert, at one. The most promising are played out, each followed by the swaps
// that repair the blocks it overloads, and then undone. The sequence that gains most for each copy is kept.

#include <algorithm>
#include <optional>
#include <utility>

#include "placement/layer.h"

namespace baleen {
namespace {

constexpr double kLeastGain = 1e-5 * kEvenLoad;

struct Effort {
  size_t handovers;  // that are played out
  size_t repairs;    // after each
};

struct Move {
  int slot = -1;
  int other = -1;   // the slot to swap with, or
  int expert = -1;  // the expert to hand it to
  double worth = 0;
};

// Moving an expert that has moved already is free, and moving it home is a refund.
double per_copy(double gain, int copies) { return gain / (copies > 0 ? copies : 0.9 / (1 - copies)); }

class Step {
 public:
  Step(Layer& layer, double level, Effort effort)
      : layer_(layer),
        effort_(effort),
        size_(layer.shape().block_size()),
        level_(level),
        busiest_(layer.busiest()),
        before_(layer.loads().begin(), layer.loads().end()),
        copies_before_(layer.copies()) {}

  bool run() {
    if (before_[busiest_] <= level_) return false;
    if (const auto swap = best_swap(busiest_)) play_out(*swap);
    for (const Move& handover : best_handovers()) play_out(handover);
    for (const Move& move : best_) make(move);
    return !best_.empty();
  }

 private:
  double load(int block) const { return layer_.loads()[block]; }

  // Convex, so that two blocks above the level gain by sharing more evenly.
  double excess(double load) const {
    const double over = load - level_;
    return over > 0 ? over + over * over / kEvenLoad : 0;
  }
  double relief(int block, double change) const { return excess(load(block)) - excess(load(block) + change); }

  // The blocks that `block` can trade with.
  std::pair<int, int> partners(int block) const {
    if (layer_.is_loose()) return {0, layer_.shape().blocks};
    const int first = layer_.pool_of(block) * layer_.shape().pool_blocks();
    return {first, first + layer_.shape().pool_blocks()};
  }

  std::optional<Move> best_swap(int from) const {
    Move best;
    const auto [first, end] = partners(from);
    const double excess_from = excess(load(from));
    for (int to = first; to < end; ++to) {
      const double gap = load(from) - load(to);
      if (gap <= 0) continue;
      for (int slot = from * size_; slot < (from + 1) * size_; ++slot) {
        const double share = layer_.share(slot);
        for (int other = to * size_; other < (to + 1) * size_; ++other) {
          const double shift = share - layer_.share(other);
          if (shift * (gap - shift) <= 0) continue;
          const double gain = excess_from - excess(load(from) - shift) + relief(to, shift);
          if (gain < kLeastGain) continue;
          const int out = layer_.expert(slot);
          const int in = layer_.expert(other);
          const int copies =
              layer_.cost(to, out) + layer_.cost(from, in) - layer_.cost(from, out) - layer_.cost(to, in);
          // Of equal gains, take the one that leaves the other block the most room.
          const double worth = per_copy(gain * (1 - 0.01 * (load(to) + shift - level_) / kEvenLoad), copies);
          if (worth > best.worth && layer_.takes(to, out) && layer_.takes(from, in))
            best = {.slot = slot, .other = other, .worth = worth};
        }
      }
    }
    return best.slot >= 0 ? std::optional(best) : std::nullopt;
  }

  // What the blocks of an expert's replicas, other than the one in `except`, gain if it has `more` of them.
  double relief_of_replicas(int expert, int more, int except = -1) const {
    const double share = layer_.share_among(expert, layer_.replicas(expert) + more);
    double sum = 0;
    for (const int slot : layer_.slots_of(expert)) {
      if (slot != except) sum += relief(layer_.block_of(slot), share - layer_.share(slot));
    }
    return sum;
  }

  // Those to an expert of the busiest block, and those of its slots. Their worth is an estimate, which takes
  // the two experts to have no block in common.
  std::vector<Move> best_handovers() const {
    struct Taker {
      int expert;
      double share;
      double relief;
    };
    const auto taker = [&](int expert) {
      return Taker{expert, layer_.share_among(expert, layer_.replicas(expert) + 1),
                   relief_of_replicas(expert, 1)};
    };
    std::vector<Taker> residents;
    std::vector<Taker> everyone;
    for (int slot = busiest_ * size_; slot < (busiest_ + 1) * size_; ++slot)
      residents.push_back(taker(layer_.expert(slot)));

    std::vector<Move> best;
    const auto [first, end] = partners(busiest_);
    for (int slot = first * size_; slot < end * size_; ++slot) {
      const int giver = layer_.expert(slot);
      if (layer_.replicas(giver) < 2) continue;
      const int block = layer_.block_of(slot);
      if (block == busiest_ && everyone.empty()) {
        for (int other = first * size_; other < end * size_; ++other) {
          const int expert = layer_.expert(other);
          if (layer_.slots_of(expert).front() == other) everyone.push_back(taker(expert));
        }
      }
      const double loss = relief_of_replicas(giver, -1, slot);
      Move move;
      for (const Taker& each : block == busiest_ ? everyone : residents) {
        const double change = each.share - layer_.share(slot);
        const double worth = each.relief + loss + relief(block, change);
        if ((move.slot < 0 || worth > move.worth) && (block != busiest_ || change < 0) &&
            each.expert != giver && layer_.takes(block, each.expert))
          move = {.slot = slot, .expert = each.expert, .worth = worth};
      }
      if (move.slot < 0) continue;
      best.insert(std::ranges::upper_bound(best, move.worth, std::greater(), &Move::worth), move);
      if (best.size() > effort_.handovers) best.pop_back();
    }
    return best;
  }

  // Returns the move that undoes it.
  Move make(Move move) {
    if (move.other >= 0) {
      layer_.swap(move.slot, move.other);
    } else {
      const int old = layer_.expert(move.slot);
      layer_.put(move.slot, std::exchange(move.expert, old));
    }
    return move;
  }

  void play_out(Move move) {
    std::vector<Move> made;
    std::vector<Move> undo;
    const auto [first, end] = partners(busiest_);
    while (true) {
      made.push_back(move);
      undo.push_back(make(move));
      double gain = 0;
      int worst = -1;  // of the blocks that have risen above the level
      for (int block = first; block < end; ++block) {
        if (load(block) == before_[block]) continue;
        gain += excess(before_[block]) - excess(load(block));
        if (load(block) > std::max(before_[block], worst < 0 ? level_ : load(worst))) worst = block;
      }
      const double worth = per_copy(gain, layer_.copies() - copies_before_);
      const double peak = std::max(load(busiest_), worst < 0 ? 0 : load(worst));
      if (gain >= kLeastGain && worth > best_worth_ && peak < before_[busiest_]) {
        best_ = made;
        best_worth_ = worth;
      }
      if (worst < 0 || made.size() > effort_.repairs) break;
      // A repair costs two copies, and seldom gains twice what it repairs.
      if (per_copy(gain + 2 * excess(load(worst)), layer_.copies() - copies_before_ + 2) <= best_worth_)
        break;
      const auto repair = best_swap(worst);
      if (!repair) break;
      move = *repair;
    }
    for (; !undo.empty(); undo.pop_back()) make(undo.back());
  }

  Layer& layer_;
  Effort effort_;
  int size_;
  double level_;
  int busiest_;
  std::vector<double> before_;
  int copies_before_;
  std::vector<Move> best_;
  double best_worth_ = 0;
};

}  // namespace

bool relieve(Layer& layer, double level) {
  // Large blocks offer so many swaps that each repair is slow, and handovers matter less.
  return Step(layer, level, {.handovers = layer.shape().block_size() > 12 ? 3U : 6U, .repairs = 2}).run();
}

bool relieve_widely(Layer& layer, double level) {
  return Step(layer, level, {.handovers = 20, .repairs = 4}).run();
}

}  // namespace baleen
