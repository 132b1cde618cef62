#include "placement/offers.h"

#include <algorithm>

namespace baleen {

bool Offers::would_take(int copies, double peak) const {
  return std::ranges::none_of(offers_,
                              [&](const Offer& held) { return held.copies <= copies && held.peak <= peak; });
}

void Offers::add(Offer offer) {
  if (!would_take(offer.copies, offer.peak)) return;
  std::erase_if(offers_,
                [&](const Offer& held) { return held.copies >= offer.copies && held.peak >= offer.peak; });
  const auto place = std::ranges::lower_bound(offers_, offer.copies, {}, &Offer::copies);
  offers_.insert(place, std::move(offer));
}

std::vector<const Offer*> choose(const std::vector<Offers>& layers, double goal, int64_t budget) {
  std::vector<const Offer*> chosen;
  double wanted = -goal;
  for (const Offers& offers : layers) {
    chosen.push_back(&offers.all().front());
    wanted += chosen.back()->peak;
    budget -= chosen.back()->copies;
  }
  while (wanted > 0) {
    size_t best_layer = 0;
    const Offer* best = nullptr;
    double best_worth = 0;
    for (size_t layer = 0; layer < layers.size(); ++layer) {
      const Offer& held = *chosen[layer];
      for (const Offer* next = &held + 1; next <= &layers[layer].all().back(); ++next) {
        const int copies = next->copies - held.copies;
        if (copies > budget) break;
        const double gain = std::min(held.peak - next->peak, wanted);
        if (gain <= best_worth * copies) continue;
        best_layer = layer;
        best = next;
        best_worth = gain / copies;
      }
    }
    if (best == nullptr) break;
    wanted -= chosen[best_layer]->peak - best->peak;
    budget -= best->copies - chosen[best_layer]->copies;
    chosen[best_layer] = best;
  }
  return chosen;
}

}  // namespace baleen
