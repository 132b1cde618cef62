#pragma once

// What copies can buy in each layer, and which of it to buy.

#include <cstdint>
#include <vector>

#include "placement/layer.h"

namespace baleen {

struct Offer {
  int copies = 0;
  double peak = 0;  // the busiest block's load
  Row row;
};

// A layer's offers. Each costs more than the one before it, and has a lower peak.
class Offers {
 public:
  bool would_take(int copies, double peak) const;
  void add(Offer offer);
  const std::vector<Offer>& all() const { return offers_; }

 private:
  std::vector<Offer> offers_;
};

// An offer for each layer. It starts from the cheapest, which must fit the budget, and takes the best gain
// for a copy in any layer until the peaks add up to `goal` or nothing more fits.
std::vector<const Offer*> choose(const std::vector<Offers>& layers, double goal, int64_t budget);

}  // namespace baleen
