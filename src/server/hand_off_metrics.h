#pragma once

#include <string>

#include "server/served_model.h"

namespace baleen {

// Prometheus text, or nothing if the server neither gives nor takes KV.
std::string scrape_hand_offs(const ServedModel& model);

}  // namespace baleen
