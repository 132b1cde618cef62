#pragma once

#include <cstddef>

#include "exchange/exchange.h"

namespace baleen {

// Sends known rows between every pair of ranks, through every lane in every mode and through every box of the
// group, and compares what comes back. All ranks call it at once, while the ferry keeps watch. `scratch` is
// device memory of probe_bytes(). Throws Error, naming the mode and the ranks.
void probe(Exchange& exchange, Scratch scratch);
size_t probe_bytes(const Sizing& sizing, const ExchangePlan& plan);

}  // namespace baleen
