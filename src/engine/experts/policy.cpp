#include "engine/experts/policy.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "placement/counts.h"

namespace baleen {
namespace {

constexpr int kWindowParts = 16;
constexpr double kLeastGain = 0.01;
constexpr double kGainForAllSlots = 0.05;

void append_row(Placement& rows, std::span<const ExpertId> row) {
  ++rows.layers;
  rows.width = static_cast<int>(row.size());
  rows.cells.insert(rows.cells.end(), row.begin(), row.end());
}

}  // namespace

void LoadWindow::add(const Counts& counts, int steps) {
  if (parts_.empty() || parts_.back().steps >= ceil_div(steps_, kWindowParts))
    parts_.push_back({Counts::filled(counts.layers, counts.width)});
  Part& last = parts_.back();
  baleen::add(last.counts, counts);
  last.steps += steps;
  for (held_steps_ += steps; held_steps_ - parts_.front().steps >= steps_; parts_.pop_front())
    held_steps_ -= parts_.front().steps;
}

Counts LoadWindow::sum() const {
  Counts total = parts_.front().counts;
  for (size_t i = 1; i < parts_.size(); ++i) baleen::add(total, parts_[i].counts);
  return total;
}

bool worth_moving(const Counts& counts, const Placement& from, const Placement& to, int blocks) {
  int layers = 0;
  int64_t picks = 0;
  for (int layer = 0; layer < counts.layers; ++layer) {
    const int64_t own = std::reduce(counts[layer].begin(), counts[layer].end());
    layers += own > 0 ? 1 : 0;
    picks += own;
  }
  if (picks == 0) return false;
  // The largest of n Poisson counts with mean m is about sqrt(2 m ln n) above it.
  const double chance = std::sqrt(2 * std::log(blocks) * blocks * layers / static_cast<double>(picks));
  const double copied = static_cast<double>(copies_between(from, to, blocks)) / layers / from.width;
  return imbalance(counts, from, blocks) - imbalance(counts, to, blocks) >
         chance + kLeastGain + kGainForAllSlots * copied;
}

std::vector<Chunk> cut_into_chunks(const Placement& from, const Placement& to, const ExpertPlan& plan) {
  const int room = plan.slots_per_block();
  const int most_layers =
      plan.rebalancing.value_or(RebalanceOptions{}).layers_per_chunk.value_or(from.layers);
  std::vector<Chunk> chunks;
  std::vector<int> staged(plan.target.blocks);
  for (int layer = plan.layers.first; layer < plan.layers.end(); ++layer) {
    std::vector<int> own(plan.target.blocks);
    for (int slot = 0; slot < from.width; ++slot)
      own[slot / room] += from[layer][slot] != to[layer][slot] ? 1 : 0;
    if (std::ranges::max(own) == 0) continue;
    std::ranges::transform(staged, own, staged.begin(), std::plus());
    if (chunks.empty() || std::ranges::max(staged) > room ||
        std::ssize(chunks.back().layers) == most_layers) {
      chunks.emplace_back();
      staged = own;
    }
    chunks.back().layers.push_back(layer);
    append_row(chunks.back().before, from[layer]);
    append_row(chunks.back().after, to[layer]);
  }
  return chunks;
}

}  // namespace baleen
