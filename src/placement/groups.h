#pragma once

// Which pool each group of experts goes to.

#include <optional>
#include <span>
#include <vector>

#include "placement/layer.h"

namespace baleen {

using Homes = std::vector<int>;  // a pool for each group

class Groups {
 public:
  Groups(const Shape& shape, std::span<const double> weights);

  // As many groups in each pool, with the busiest pool as light as could be found.
  const Homes& best() const { return best_; }
  // No block of any such choice can be lighter than this.
  double bound() const { return bound_; }
  // The mean block of the busiest pool.
  double floor(const Homes& homes) const;
  // Makes the exchange of two groups that most lightens the busiest pool, if any does.
  bool exchange(Homes& homes) const;

 private:
  std::vector<double> pool_loads(const Homes& homes) const;
  bool search(std::span<const int> left, Homes& homes, std::vector<double>& loads, std::vector<int>& sizes,
              int& patience);

  Shape shape_;
  std::vector<double> loads_;
  Homes best_;
  double bound_ = 0;
};

Reach reach_of(const Shape& shape, const Homes& homes);
// Where the groups are in a row, be that one pool each or not.
Reach reach_of(const Shape& shape, std::span<const ExpertId> row);
// Nothing if a group is in more than one pool.
std::optional<Homes> homes_in(const Reach& reach);

// As many groups in each pool, and each where much of it is in `row`.
Homes nearest_homes(const Shape& shape, std::span<const ExpertId> row);
// The same groups together, in the pools where much of them is in `row`.
Homes renumbered(const Shape& shape, Homes homes, std::span<const ExpertId> row);
// `row` with its blocks reordered within their pools, to resemble `model`.
Row aligned(const Shape& shape, std::span<const ExpertId> row, std::span<const ExpertId> model);

}  // namespace baleen
