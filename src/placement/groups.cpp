#include "placement/groups.h"

#include <algorithm>
#include <numeric>

namespace baleen {
namespace {

// Enough to try every way of sharing out a dozen groups.
constexpr int kPatience = 20000;

// Gives each row of `overlaps` a column, and each column as many rows, taking the greatest overlaps first.
std::vector<int> match(const Grid<int>& overlaps) {
  std::vector<int> cells;
  for (int cell = 0; cell < std::ssize(overlaps.cells); ++cell) {
    if (overlaps.cells[cell] > 0) cells.push_back(cell);
  }
  std::ranges::stable_sort(cells, std::greater(), [&](int cell) { return overlaps.cells[cell]; });
  std::vector<int> columns(overlaps.layers, -1);
  std::vector<int> room(overlaps.width, overlaps.layers / overlaps.width);
  const auto offer = [&](int row, int column) {
    if (columns[row] >= 0 || room[column] == 0) return;
    columns[row] = column;
    --room[column];
  };
  for (const int cell : cells) offer(cell / overlaps.width, cell % overlaps.width);
  for (int row = 0; row < overlaps.layers; ++row) {
    for (int column = 0; columns[row] < 0; ++column) offer(row, column);
  }
  return columns;
}

// [groups][pools]
Grid<int> slots_by_group(const Shape& shape, std::span<const ExpertId> row) {
  auto slots = Grid<int>::filled(shape.groups, shape.pools);
  for (int slot = 0; slot < shape.slots; ++slot)
    ++slots[static_cast<int>(row[slot]) / shape.group_size()][slot / shape.pool_slots()];
  return slots;
}

}  // namespace

Groups::Groups(const Shape& shape, std::span<const double> weights)
    : shape_(shape), loads_(shape.groups), best_(shape.groups) {
  for (int expert = 0; expert < shape.experts; ++expert)
    loads_[expert / shape.group_size()] += weights[expert];
  std::vector<int> order(shape.groups);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int group) { return loads_[group]; });

  // Dealt out and back, improved by exchanges, and then beaten or proved best by a search.
  for (int i = 0; i < shape.groups; ++i) {
    const int turn = i % (2 * shape.pools);
    best_[order[i]] = std::min(turn, 2 * shape.pools - 1 - turn);
  }
  for (int i = 0; i < 32 && exchange(best_);) ++i;
  bound_ = floor(best_);
  Homes homes(shape.groups);
  std::vector<double> loads(shape.pools);
  std::vector<int> sizes(shape.pools);
  int patience = kPatience;
  if (search(order, homes, loads, sizes, patience)) return;

  double least = loads_[order.front()];
  for (int i = 1; i < shape.groups / shape.pools; ++i) least += loads_[order[shape.groups - i]];
  bound_ = std::max(kEvenLoad, least / shape.pool_blocks());
}

// Keeps bound_ at the floor of best_. Returns false if it gave up.
bool Groups::search(std::span<const int> left, Homes& homes, std::vector<double>& loads,
                    std::vector<int>& sizes, int& patience) {
  if (left.empty()) {
    if (floor(homes) < bound_) bound_ = floor(best_ = homes);
    return true;
  }
  const double load = loads_[left.front()];
  for (int pool = 0; pool < shape_.pools; ++pool) {
    if (--patience < 0) return false;
    if (sizes[pool] < shape_.groups / shape_.pools && (loads[pool] + load) / shape_.pool_blocks() < bound_) {
      homes[left.front()] = pool;
      loads[pool] += load;
      ++sizes[pool];
      if (!search(left.subspan(1), homes, loads, sizes, patience)) return false;
      loads[pool] -= load;
      --sizes[pool];
    }
    if (sizes[pool] == 0) break;  // the rest are empty too
  }
  return true;
}

std::vector<double> Groups::pool_loads(const Homes& homes) const {
  std::vector<double> loads(shape_.pools);
  for (int group = 0; group < shape_.groups; ++group) loads[homes[group]] += loads_[group];
  return loads;
}

double Groups::floor(const Homes& homes) const {
  return std::ranges::max(pool_loads(homes)) / shape_.pool_blocks();
}

bool Groups::exchange(Homes& homes) const {
  const std::vector<double> loads = pool_loads(homes);
  const auto busiest = std::ranges::max_element(loads) - loads.begin();
  double least = loads[busiest];
  std::pair best(0, 0);
  for (int out = 0; out < shape_.groups; ++out) {
    if (homes[out] != busiest) continue;
    for (int in = 0; in < shape_.groups; ++in) {
      const double shift = loads_[out] - loads_[in];
      const double peak = std::max(loads[busiest] - shift, loads[homes[in]] + shift);
      if (peak >= least) continue;
      least = peak;
      best = {out, in};
    }
  }
  std::swap(homes[best.first], homes[best.second]);
  return best.first != best.second;
}

Reach reach_of(const Shape& shape, const Homes& homes) {
  Reach reach = Reach::filled(shape.groups, shape.pools);
  for (int group = 0; group < shape.groups; ++group) reach[group][homes[group]] = 1;
  return reach;
}

Reach reach_of(const Shape& shape, std::span<const ExpertId> row) {
  Reach reach = Reach::filled(shape.groups, shape.pools);
  std::ranges::transform(slots_by_group(shape, row).cells, reach.cells.begin(),
                         [](int slots) { return slots > 0; });
  return reach;
}

std::optional<Homes> homes_in(const Reach& reach) {
  Homes homes;
  for (int group = 0; group < reach.layers; ++group) {
    if (std::ranges::count(reach[group], 1) != 1) return std::nullopt;
    homes.push_back(static_cast<int>(std::ranges::find(reach[group], 1) - reach[group].begin()));
  }
  return homes;
}

Homes nearest_homes(const Shape& shape, std::span<const ExpertId> row) {
  return match(slots_by_group(shape, row));
}

Homes renumbered(const Shape& shape, Homes homes, std::span<const ExpertId> row) {
  const Grid<int> slots = slots_by_group(shape, row);
  auto overlaps = Grid<int>::filled(shape.pools, shape.pools);
  for (int group = 0; group < shape.groups; ++group) {
    for (int pool = 0; pool < shape.pools; ++pool) overlaps[homes[group]][pool] += slots[group][pool];
  }
  const std::vector<int> pools = match(overlaps);
  for (int& home : homes) home = pools[home];
  return homes;
}

Row aligned(const Shape& shape, std::span<const ExpertId> row, std::span<const ExpertId> model) {
  const int size = shape.block_size();
  Row result(shape.slots);
  for (int first = 0; first < shape.slots; first += shape.pool_slots()) {
    std::vector<std::vector<int>> blocks_of(shape.experts);
    for (int i = 0; i < shape.pool_slots(); ++i)
      blocks_of[static_cast<int>(model[first + i])].push_back(i / size);
    auto overlaps = Grid<int>::filled(shape.pool_blocks(), shape.pool_blocks());
    for (int i = 0; i < shape.pool_slots(); ++i) {
      for (const int block : blocks_of[static_cast<int>(row[first + i])]) ++overlaps[i / size][block];
    }
    const std::vector<int> blocks = match(overlaps);
    for (int i = 0; i < shape.pool_slots(); ++i)
      result[first + blocks[i / size] * size + i % size] = row[first + i];
  }
  return result;
}

}  // namespace baleen
